"""Accuracy, training time, speed and size, beside the peers. Finished runs are kept, so it can be resumed.

Times are CPU seconds, and every system but fastText trains on one thread.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Before NumPy and PyTorch load.

import json  # noqa: E402
import time  # noqa: E402
from functools import partial  # noqa: E402
from pathlib import Path  # noqa: E402
from typing import Any  # noqa: E402

import numpy as np  # noqa: E402
import peers  # noqa: E402
import spacy  # noqa: E402
from common import arguments, train_ours  # noqa: E402
from tasks import CORPORA, Task, load_task  # noqa: E402


def ours(task: Task, folder: Path, config: str | None = None) -> tuple[peers.Predictor, int]:
    best = train_ours(task.train, task.dev, folder, lang=task.lang, config=config)
    return peers.pipeline_predictor(task, spacy.load(best)), peers.folder_size(best)


paper = partial(ours, config="han-paper")
EVERYWHERE = {"default": ours, "svm": peers.svm, "fasttext": peers.fasttext}
FEW = {"few": partial(ours, config="few")}
EXTRA = {
    "amazon_stars": FEW,
    "german_tweets": FEW,
    "aclimdb": {
        "paper": paper,
        "spacy-bow": partial(peers.stock, "bow"),
        "spacy-cnn": partial(peers.stock, "cnn"),
        "spacy-ensemble": partial(peers.stock, "default"),
    },
}


def run(data: Path, name: str, system: Any, folder: Path) -> None:
    task = load_task(data, name)
    folder.mkdir(parents=True, exist_ok=True)
    began = time.process_time()
    predictor, size = system(task, folder)
    trained = time.process_time()
    decisions, truths = predictor([row["text"] for row in task.test]), peers.truth_matrix(task, task.test)
    result = {
        "score": peers.micro_f1(decisions, truths),
        "training_seconds": trained - began,
        "documents_a_second": len(truths) / (time.process_time() - trained),
        "megabytes": size / 1e6,
    }
    np.save(folder / "counts.npy", peers.f1_counts(decisions, truths))
    (folder / "result.json").write_text(json.dumps(result))
    print(name, folder.name, result, flush=True)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--tasks", nargs="*", choices=list(CORPORA), default=list(CORPORA))
    parser.add_argument("--systems", nargs="*", help="default: all")
    args = parser.parse_args()
    for name in args.tasks:
        for label, system in (EVERYWHERE | EXTRA.get(name, {})).items():
            folder = args.work / "accuracy" / name / label
            if (args.systems is None or label in args.systems) and not (folder / "result.json").exists():
                run(args.data, name, system, folder)
    if args.systems is None:
        from accuracy_table import show

        show(args.work / "accuracy")
