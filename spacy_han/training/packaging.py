"""Packages a trained pipeline as an installable wheel."""

import json
import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import spacy
from spacy.language import Language

from ..errors import HanError
from ..io.outputs import Outputs
from ..pipeline.components import set_requirements
from ..pipeline.privacy import without_paths


def add_readme(folder: Path, meta: dict[str, Any]) -> None:
    """Write a README with escaped labels, if any label needs escaping and the folder has no README.

    `spacy package` would write the labels into its own README as they are, but it keeps one that it finds.
    """
    from spacy.cli.package import generate_readme

    if (labels := _escaped_labels(meta)) != meta.get("labels", {}) and not (folder / "README.md").exists():
        readme = generate_readme(meta | {"labels": labels})
        # Packaging chooses the name and the version later, and does not rewrite this file.
        (folder / "README.md").write_text(re.sub(r"(?m)^\| \*\*(Name|Version)\*\* .*\n", "", readme), "utf-8")


def _escaped_labels(meta: dict[str, Any]) -> dict[str, list[str]]:
    """Return each pipe's labels, with backticks and unprintable characters escaped.

    A backtick would end a label's code span, and let the rest be read as Markdown or HTML.
    """

    def escape(character: str) -> str:
        return character if character.isprintable() and character != "`" else f"\\u{ord(character):04x}"

    return {pipe: ["".join(map(escape, label)) for label in labels] for pipe, labels in meta.get("labels", {}).items()}


def build_wheel(
    nlp: Language, model: Path, out: Path, name: str, version: str | None, outputs: Outputs
) -> tuple[str, Path]:
    """Build a wheel with `spacy package`. Return the name for `spacy.load`, and the wheel's path."""
    from packaging.version import InvalidVersion, Version
    from spacy.cli.package import package

    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", name):
        raise HanError(f"`name={name!r}` cannot be a Python package. Use ASCII letters, digits and single underscores.")
    try:
        version = str(Version(version or nlp.meta["version"]))
    except InvalidVersion as error:
        raise HanError(f"`version={version!r}` is not a version. Write it like 1.0.0.") from error
    set_requirements(nlp)
    name = name.removeprefix(f"{nlp.lang}_")
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        meta = json.loads((model / "meta.json").read_text("utf-8")) | {"requirements": nlp.meta["requirements"]}
        (folder / "meta.json").write_text(json.dumps(meta), "utf-8")
        model = shutil.copytree(model, folder / "model")
        without_paths(spacy.util.load_config(model / "config.cfg", interpolate=False)).to_disk(model / "config.cfg")
        add_readme(model, meta)
        package(model, folder, folder / "meta.json", name=name, version=version, create_sdist=False, create_wheel=True)
        built = next(folder.glob("*/dist/*.whl"))
        outputs.claim(out / built.name)
        with outputs.writing(out / built.name) as draft:
            shutil.copyfile(built, draft)
    return f"{nlp.lang}_{name}", out / built.name
