"""The `spacy han` command group. spaCy imports it for all its own commands, so ours load only when asked for."""

from collections.abc import MutableMapping
from functools import cache
from typing import Any

import typer
from spacy.cli import app as spacy_app
from typer.core import TyperGroup


class _LazyGroup(TyperGroup):
    @property  # type: ignore[override]
    def commands(self) -> MutableMapping[str, Any]:
        return _load_commands()

    @commands.setter
    def commands(self, none_yet: object) -> None:
        pass


@cache
def _load_commands() -> MutableMapping[str, Any]:
    from .commands import app

    return typer.main.get_group(app).commands


app = typer.Typer(name="han", cls=_LazyGroup, no_args_is_help=True)
spacy_app.add_typer(app)


@app.callback()
def _han() -> None:
    """Train, evaluate and explain spacy-han's classifiers."""
