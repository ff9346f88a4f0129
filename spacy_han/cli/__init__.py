"""`spacy han`. spaCy imports this for every command, so each file imports its heavy parts when it runs."""

import typer
from spacy.cli import app as spacy_app

from . import calibrate, config, convert, evaluate, explain, package, predict, train, vectors
from .shared import without_tracebacks

app = typer.Typer(name="han", help="Train, evaluate and explain spacy-han's classifiers.", no_args_is_help=True)
spacy_app.add_typer(app)

_TAKES_OVERRIDES = {"allow_extra_args": True, "ignore_unknown_options": True}

app.command(context_settings=_TAKES_OVERRIDES)(without_tracebacks(train.train))
for command in (
    evaluate.evaluate,
    predict.predict,
    explain.explain,
    package.package,
    convert.convert,
    vectors.vectors,
    calibrate.calibrate,
    config.config,
):
    app.command()(without_tracebacks(command))
