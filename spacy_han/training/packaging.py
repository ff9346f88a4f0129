"""A trained pipeline as an installable wheel."""

import json
import re
import shutil
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import srsly
from spacy.language import Language

from .._util.hashing import count_keys
from ..errors import HanError
from ..io.outputs import Outputs
from ..pipeline.components import classifiers, set_requirements
from ..pipeline.reader import AnyCorpus, DocBinCorpus

_DOCUMENTS_FOR_WORDS = 20_000
_MIN_DOCUMENTS_PER_WORD = 3


def strings_to_keep(nlp: Language, corpus: AnyCorpus) -> list[str] | None:
    """spaCy would save every token that it has met, down to a customer's address. Our classifier needs none of them.

    The words of several documents stay, for `rehearsal`. None if another component may need the rest.
    """
    ours = {one.name for one in classifiers(nlp) if not one.pipe.model.layers} | {"han_sentencizer"}
    if not isinstance(corpus, DocBinCorpus) or set(nlp.component_names) - ours or nlp.vocab.vectors.shape[0]:
        return None
    entries = islice(corpus.entries(nlp, 0), _DOCUMENTS_FOR_WORDS)
    orths, _ = count_keys((np.unique(entry.orths) for entry in entries), least=_MIN_DOCUMENTS_PER_WORD)
    words = {word.lower() for orth in orths.tolist() if (word := nlp.vocab[orth].text).isalpha()}
    base = nlp.config["paths"].get("base")
    earlier = srsly.read_json(Path(base, "vocab", "strings.json")) if base else ()
    return sorted(words.union(filter(str.isalpha, earlier)))


def add_readme(folder: Path, meta: dict[str, Any]) -> None:
    """`spacy package` would write the labels into one as they are. It keeps a README that it finds."""
    from spacy.cli.package import generate_readme

    if (labels := _escaped_labels(meta)) != meta.get("labels", {}) and not (folder / "README.md").exists():
        (folder / "README.md").write_text(generate_readme(meta | {"labels": labels}), "utf-8")


def _escaped_labels(meta: dict[str, Any]) -> dict[str, list[str]]:
    """A backtick would end a label's code span, and let the rest be read as Markdown or HTML."""

    def escape(character: str) -> str:
        return character if character.isprintable() and character != "`" else f"\\u{ord(character):04x}"

    return {pipe: ["".join(map(escape, label)) for label in own] for pipe, own in meta.get("labels", {}).items()}


def build_wheel(
    nlp: Language, model: Path, out: Path, name: str, version: str | None, outputs: Outputs
) -> tuple[str, Path]:
    """Runs `spacy package`. Returns the name for `spacy.load`, and the wheel."""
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
        if _escaped_labels(meta) != meta.get("labels", {}):
            model = shutil.copytree(model, folder / "model")
            add_readme(model, meta | {"name": name, "version": version})
        package(model, folder, folder / "meta.json", name=name, version=version, create_sdist=False, create_wheel=True)
        built = next(folder.glob("*/dist/*.whl"))
        outputs.claim(out / built.name)
        with outputs.writing(out / built.name) as draft:
            shutil.copyfile(built, draft)
    return f"{nlp.lang}_{name}", out / built.name
