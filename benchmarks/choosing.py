"""Each kind of model on several tasks: accuracy, CPU time to train, time for one text, and size. On one thread."""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Before NumPy and PyTorch load.

import time  # noqa: E402
from collections.abc import Callable  # noqa: E402
from functools import partial  # noqa: E402
from pathlib import Path  # noqa: E402

import spacy  # noqa: E402
from common import Rows, arguments, markdown, side_by_side  # noqa: E402
from few_tasks import SHORT, kept, lang_of, rows_of  # noqa: E402
from peers import folder_size  # noqa: E402

import spacy_han  # noqa: E402
from spacy_han._util.progress import showing_progress  # noqa: E402


def recipes(data: Path, work: Path, task: str) -> dict[str, Callable]:
    rows = rows_of(data, task, "train")
    train = partial(spacy_han.train, rows, lang=lang_of(task))
    models = {"default": train, "few": partial(train, config="few"), "han-trf": partial(train, config="han-trf")}
    if task not in ("banking77", "tweet_emotion"):
        return models
    pool = rows_of(data, task, "pool")
    if task == "tweet_emotion":
        return models | {
            f"{name}-all": partial(spacy_han.train, rows + pool, **recipe.keywords) for name, recipe in models.items()
        }
    texts = [row["text"] for row in pool]
    labels = sorted({row["label"] for row in pool})
    return models | {
        "names": partial(spacy_han.train, None, unlabelled=texts, label_descriptions=labels),
        "student": partial(spacy_han.distill, work / "few" / "model-best", texts, labelled=rows),
        "default-all": partial(spacy_han.train, rows + pool),
    }


def measure(train: Callable, folder: Path, test: Rows) -> dict[str, float]:
    began = time.process_time()
    nlp = train(out=folder, force=True)
    seconds = time.process_time() - began
    return {"accuracy": spacy_han.evaluate(nlp, test).accuracy, "seconds": seconds}


def compare(data: Path, work: Path, task: str, skipped: list[str]) -> str:
    test = rows_of(data, task, "test")
    results = {
        name: kept(work / f"{name}.json", partial(measure, train, work / name, test))
        for name, train in recipes(data, work, task).items()
        if name not in skipped
    }
    folders = {name: work / name / "model-best" for name in results}
    pipelines = {name: spacy.load(folder) for name, folder in folders.items()}
    # Turns of 20 texts, so that a small model is not timed with a cache that a large one has just emptied.
    contenders = {name: lambda texts, nlp=nlp: list(map(nlp, texts)) for name, nlp in pipelines.items()}
    turns = side_by_side(contenders, [[row["text"] for row in test[i::50][:20]] for i in range(8)])
    table = [
        [
            name,
            f"{100 * result['accuracy']:.1f}",
            f"{result['seconds']:.0f}",
            f"{1000 * turns[name] / 20:.1f}",
            f"{folder_size(folders[name]) / 1e6:.0f}",
        ]
        for name, result in results.items()
    ]
    return markdown([task, "accuracy", "training, s", "one text, ms", "MB"], table)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--tasks", nargs="+", default=[*SHORT, "thucnews_titles"])
    parser.add_argument("--skip", nargs="+", default=[], help="models to leave out, such as han-trf")
    args = parser.parse_args()
    with showing_progress(False):
        for task in args.tasks:
            print(compare(args.data, args.work / "choosing" / task, task, args.skip), flush=True)
