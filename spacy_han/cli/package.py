from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import shared


def package(
    model: Annotated[Path, Argument(help="A pipeline's folder.")],
    out_dir: shared.OutDir,
    name: Annotated[str, Option(help="The package is called LANG_NAME.")] = "han",
    version: Annotated[str | None, Option(help="Default: the pipeline's own.")] = None,
    component: shared.Component = None,
) -> None:
    """Build an installable wheel with `spacy package`. It accepts later releases of spacy-han."""
    from ..scoring.scorer import Scorer
    from ..training.packaging import build_wheel

    loads_as, wheel = build_wheel(Scorer(str(model), component).nlp, model, out_dir, name, version)
    shared.say(f'Install it beside spacy-han with: pip install {wheel}\nThen load it with: spacy.load("{loads_as}")')
