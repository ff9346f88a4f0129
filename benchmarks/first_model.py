"""The default model beside its cheap peers, on 1,000 rows of the four short tasks. On one thread."""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Before NumPy and PyTorch load.

import time  # noqa: E402
from pathlib import Path  # noqa: E402
from tempfile import TemporaryDirectory  # noqa: E402

import few_peers  # noqa: E402
import numpy as np  # noqa: E402
from common import Rows, arguments, markdown, side_by_side  # noqa: E402
from few_tasks import SHORT, rows_of  # noqa: E402
from peers import folder_size  # noqa: E402

import spacy_han  # noqa: E402
from spacy_han._util.progress import showing_progress  # noqa: E402

TURN = 20


def ours(rows: Rows, lang: str) -> few_peers.Sized:
    with TemporaryDirectory() as folder:
        nlp = spacy_han.train(rows, lang=lang, out=folder)
        size = folder_size(Path(folder) / "model-best")
    return few_peers.Sized(lambda texts: [row["predicted"] for row in spacy_han.predict(nlp, texts)], size)


SYSTEMS = {"default": ours, "SVM": few_peers.svm, "fastText": few_peers.fasttext, "model2vec": few_peers.model2vec}


def measure(data: Path, task: str) -> list[list[float]]:
    """Return each system's accuracy, seconds of training, milliseconds for one text, and megabytes."""
    rows = rows_of(data, task, "train")
    texts, truths = few_peers.columns(rows_of(data, task, "test"))
    models, seconds = {}, {}
    for name, train in SYSTEMS.items():
        began = time.process_time()
        models[name] = train(rows, "en")
        seconds[name] = time.process_time() - began
    one_by_one = {name: lambda own, model=model: [model([text]) for text in own] for name, model in models.items()}
    turns = side_by_side(one_by_one, [texts[first : first + TURN] for first in range(0, 20 * TURN, TURN)])
    return [
        [100 * np.mean(np.array(model(texts)) == truths), seconds[name], 1000 * turns[name] / TURN, model.size / 1e6]
        for name, model in models.items()
    ]


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    with showing_progress(False):
        for train in SYSTEMS.values():  # Imports, kernels and model2vec's table are made once, and are not timed.
            train(rows_of(args.data, "sst2", "train")[:100], "en")
        figures = np.array([measure(args.data, task) for task in SHORT])
    lines = [
        [name, *(f"{value:.1f}" for value in own[:, 0]), *(f"{value:.2f}" for value in own.mean(0))]
        for name, own in zip(SYSTEMS, figures.swapaxes(0, 1))
    ]
    print(markdown(["system", *SHORT, "mean", "training, s", "one text, ms", "MB"], lines))
