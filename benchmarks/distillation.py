"""A `few` teacher with 1,000 labels, its student, and model2vec taught by the same teacher. --speed times them."""

from functools import partial
from pathlib import Path
from typing import Any

import few_peers
import numpy as np
import spacy
from common import Rows, arguments, markdown, read, side_by_side
from encoder_cache import cache_encoders
from few_tasks import SHORT, TASKS, kept, lang_of, rows_of
from peers import folder_size

import spacy_han
from spacy_han._util.progress import showing_progress


def unlabelled(data: Path, task: str, most: int | None) -> list[str]:
    rows = rows_of(data, task, "pool") if task in SHORT else read(data, task, "train", most)
    return [row["text"] for row in rows]


def taught_model2vec(teacher: Any, labelled: Rows, texts: list[str]) -> few_peers.Predictor:
    taught = [{"text": row["text"], "label": row["predicted"]} for row in spacy_han.predict(teacher, texts)]
    return few_peers.model2vec(labelled + taught, "en")


def measure(data: Path, task: str, folder: Path, most: int | None) -> dict[str, float]:
    labelled, test, texts = rows_of(data, task, "train"), rows_of(data, task, "test"), unlabelled(data, task, most)
    teacher = spacy_han.train(labelled, lang=lang_of(task), config="few", out=folder / "teacher", force=True)
    student = spacy_han.distill(teacher, texts, labelled=labelled, out=folder / "student", force=True)
    figures = {
        name: spacy_han.evaluate(nlp, test).accuracy for name, nlp in [("teacher", teacher), ("student", student)]
    }
    if task in SHORT:
        questions, answers = few_peers.columns(test)
        figures["model2vec"] = float(
            np.mean(taught_model2vec(teacher, labelled, texts)(questions) == np.array(answers))
        )
    return figures | {"MB": folder_size(folder / "student" / "model-best") / 1e6, "unlabelled": len(texts)}


def speeds(data: Path, task: str, folder: Path) -> dict[str, float]:
    """Raw texts a second, side by side. Run it with OMP_NUM_THREADS=1."""
    texts = [row["text"] for row in rows_of(data, task, "test")]
    models = {name: spacy.load(folder / name / "model-best") for name in ("teacher", "student")}
    contenders = {name: lambda batch, nlp=nlp: list(nlp.pipe(batch)) for name, nlp in models.items()}
    contenders["model2vec"] = few_peers.model2vec(rows_of(data, task, "train"), "en")
    seconds = side_by_side(contenders, [texts[first : first + 128] for first in range(0, 512, 128)])
    return {name: 128 / taken for name, taken in seconds.items()}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--most", type=int, help="unlabelled texts for the tasks with no pool; default: all")
    parser.add_argument("--speed", action="store_true", help="after a run without it")
    args = parser.parse_args()
    work = args.work / "distillation"
    if not args.speed:
        cache_encoders(args.work)
    with showing_progress(False):
        results = {t: kept(work / f"{t}.json", partial(measure, args.data, t, work / t, args.most)) for t in args.tasks}
    names = ["teacher", "student", "model2vec", "MB", "unlabelled"]
    print(
        markdown(["task", *names], [[t, *(round(own.get(n, np.nan), 3) for n in names)] for t, own in results.items()])
    )
    if args.speed:
        rates = {task: speeds(args.data, task, work / task) for task in args.tasks if task in SHORT}
        print(markdown(["texts a second", *names[:3]], [[t, *map(round, own.values())] for t, own in rates.items()]))
