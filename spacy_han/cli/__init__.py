"""`spacy han`. spaCy imports this for every command, so each command imports its heavy parts when it runs."""

import typer
from spacy.cli import app as spacy_app

from . import scoring, steps, training
from .console import on_console

app = typer.Typer(name="han", help="Train, evaluate and explain spacy-han's classifiers.", no_args_is_help=True)
spacy_app.add_typer(app)

_TAKES_OVERRIDES = {"ignore_unknown_options": True}

for command in training.train, training.distill, training.audit:
    app.command(context_settings=_TAKES_OVERRIDES)(on_console(command))
for command in (
    training.label,
    scoring.evaluate,
    scoring.predict,
    scoring.explain,
    scoring.suggest,
    steps.export,
    steps.package,
    steps.convert,
    steps.vectors,
    steps.calibrate,
    steps.config,
):
    app.command()(on_console(command))
