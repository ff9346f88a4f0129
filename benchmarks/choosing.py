"""Each kind of model on one task, banking77: accuracy, training time, time for one text, and size. On one thread."""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Before NumPy and PyTorch load.

import time  # noqa: E402
from collections.abc import Callable  # noqa: E402
from functools import partial  # noqa: E402
from pathlib import Path  # noqa: E402

import spacy  # noqa: E402
from common import Rows, arguments, markdown, side_by_side  # noqa: E402
from few_tasks import kept, rows_of  # noqa: E402
from peers import folder_size  # noqa: E402

import spacy_han  # noqa: E402
from spacy_han._util.progress import showing_progress  # noqa: E402


def recipes(data: Path, work: Path) -> dict[str, Callable]:
    rows = rows_of(data, "banking77", "train")
    pool = rows_of(data, "banking77", "pool")
    texts = [row["text"] for row in pool]
    labels = sorted({row["label"] for row in pool})
    return {
        "names": partial(spacy_han.train, None, unlabelled=texts, label_descriptions=labels),
        "few": partial(spacy_han.train, rows, config="few"),
        "student": partial(spacy_han.distill, work / "few" / "model-best", texts, labelled=rows),
        "default": partial(spacy_han.train, rows),
        "default-all": partial(spacy_han.train, rows + pool),
        "han-trf": partial(spacy_han.train, rows, config="han-trf"),
    }


def measure(train: Callable, folder: Path, test: Rows) -> dict[str, float]:
    began = time.perf_counter()
    nlp = train(out=folder, force=True)
    seconds = time.perf_counter() - began
    return {"accuracy": spacy_han.evaluate(nlp, test).accuracy, "seconds": seconds}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--skip", nargs="+", default=[], help="models to leave out, such as han-trf")
    args = parser.parse_args()
    work = args.work / "choosing"
    test = rows_of(args.data, "banking77", "test")
    with showing_progress(False):
        results = {
            name: kept(work / f"{name}.json", partial(measure, train, work / name, test))
            for name, train in recipes(args.data, work).items()
            if name not in args.skip
        }
    folders = {name: work / name / "model-best" for name in results}
    pipelines = {name: spacy.load(folder) for name, folder in folders.items()}
    # Turns of 20 texts, so that a small model is not timed with a cache that a large one has just emptied.
    contenders = {name: lambda texts, nlp=nlp: list(map(nlp, texts)) for name, nlp in pipelines.items()}
    turns = side_by_side(contenders, [[row["text"] for row in test[i::150][:20]] for i in range(20)])
    table = [
        [
            name,
            f"{100 * own['accuracy']:.1f}",
            f"{own['seconds']:.0f}",
            f"{1000 * turns[name] / 20:.1f}",
            f"{folder_size(folders[name]) / 1e6:.0f}",
        ]
        for name, own in results.items()
    ]
    print(markdown(["model", "accuracy", "training, s", "one text, ms", "MB"], table))
