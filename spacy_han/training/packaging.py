"""A trained pipeline as an installable wheel."""

import json
import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from spacy.language import Language

from ..about import __version__
from ..bridge.pipes import classifiers
from ..errors import HanError
from ..files import replacing


def set_requirements(nlp: Language) -> None:
    """Left alone, `spacy package` would pin our minor version, and miss the extras."""
    needed = {extra for one in classifiers(nlp) for part in one.shim.settings.parts() for extra in part.extras}
    if nlp.config["nlp"]["tokenizer"].get("segmenter") == "jieba":
        needed.add("jieba")
    extras = ",".join(sorted(needed))
    others = [item for item in nlp.meta.get("requirements", []) if not re.match(r"spacy[-_]han\b", item)]
    # spaCy looks for our bare name in the list, and does not see it before a bracket.
    ours = [f"spacy-han>={__version__}"] + [f"spacy-han[{extras}]"] * bool(extras)
    nlp.meta["requirements"] = [*ours, *others]


def build_wheel(nlp: Language, model: Path, out: Path, name: str, version: str | None) -> tuple[str, Path]:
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
        package(model, folder, folder / "meta.json", name=name, version=version, create_sdist=False, create_wheel=True)
        built = next(folder.glob("*/dist/*.whl"))
        with replacing(out / built.name) as draft:
            shutil.copyfile(built, draft)
    return f"{nlp.lang}_{name}", out / built.name
