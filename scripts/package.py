"""Builds a trained model's wheel. One that was measured on the latest rows has not learned them, so it is replaced."""

import sys
from pathlib import Path

from spacy_han.cli import app
from spacy_han.scoring.scorer import Scorer


def han(*arguments: object) -> None:
    if status := app(list(map(str, arguments)), standalone_mode=False):
        sys.exit(status)


folder, data, config, name, version, gpu = sys.argv[1:]
model = Path(folder, "model-best")
measured = Scorer(model)
schema = measured.schema
if schema and schema.date:
    print("The latest rows were held out to measure the model. The wheel gets one that has learned them too.")
    columns = ["--date-column", schema.date, "--group-column", schema.group or "none"]
    settings = ["--config", config, "--lang", measured.nlp.lang, "--gpu-id", gpu]
    han("train", data, Path(folder, "all-rows"), *columns, *settings, "--force")
    model = Path(folder, "all-rows", "model-best")
han("package", model, "packages", "--name", name, "--version", version)
