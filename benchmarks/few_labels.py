"""Learning curves at 50, 250 and 1,000 labels, beside the peers. With --time, how long training takes."""

import time
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import few_peers
import numpy as np
from common import arguments, markdown
from encoder_cache import cache_encoders
from few_tasks import SHORT, TASKS, kept, labelled_sample, lang_of, rows_of

import spacy_han
from spacy_han._util.progress import showing_progress

OURS = {"few": "few", "default": None}
PEERS = {name: getattr(few_peers, name) for name in ("svm", "logistic", "setfit", "model2vec")}
SIZES = [50, 250, 1000]


def measure(data: Path, system: str, task: str, size: int, sample: int) -> dict[str, Any]:
    rows, test = labelled_sample(data, task, size, sample), rows_of(data, task, "test")
    if system in PEERS:
        texts, labels = few_peers.columns(test)
        return {"accuracy": float(np.mean(np.array(PEERS[system](rows, lang_of(task))(texts)) == np.array(labels)))}
    nlp = spacy_han.train(rows, lang=lang_of(task), config=OURS[system], seed=sample)
    return {"accuracy": spacy_han.evaluate(nlp, test).accuracy, "held_out": nlp.meta["performance"]}


def show(folder: Path) -> None:
    """The mean over the samples that have been run."""
    table, covered = [], []
    for size, system in product(SIZES, OURS | PEERS):
        runs = {task: [kept(path, dict) for path in folder.glob(f"{system}-{task}-{size}-*")] for task in TASKS}
        means = {task: 100 * np.mean([run["accuracy"] for run in own]) for task, own in runs.items() if own}
        means |= {"mean": np.mean([means[task] for task in SHORT])} if set(SHORT) <= set(means) else {}
        cells = [f"{means[name]:.1f}" if name in means else "" for name in (*SHORT, "mean", *TASKS[4:])]
        table += [[size, system, len(runs[SHORT[0]]), *cells]] * bool(means)
        ours = (run for own in runs.values() for run in own if "held_out" in run)
        covered += [
            (low <= run["accuracy"] <= high) for run in ours for low, high in [run["held_out"]["accuracy_interval"]]
        ]
    print(markdown(["labels", "system", "samples", *SHORT, "mean of four", *TASKS[4:]], table))
    print(f"The training report's interval covered the test score in {sum(covered)} of {len(covered)} runs.")


def time_training(data: Path, tasks: list[str]) -> None:
    for task, (system, config) in product(tasks, OURS.items()):
        began = time.perf_counter()
        spacy_han.train(rows_of(data, task, "train"), lang=lang_of(task), config=config)
        print(f"{task}, {system}: {time.perf_counter() - began:.0f} s", flush=True)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--systems", nargs="*", choices=[*OURS, *PEERS], default=[*OURS, *PEERS])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=SHORT)
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--samples", nargs="+", type=int, default=[0, 1, 2], help="tasks with no pool have only 0")
    parser.add_argument("--time", action="store_true")
    args = parser.parse_args()
    with showing_progress(False):
        if args.time:
            time_training(args.data, args.tasks)
        else:
            cache_encoders(args.work)
            for run in product(args.systems, args.tasks, args.sizes, args.samples):
                kept(args.work / "few" / f"{'-'.join(map(str, run))}.json", partial(measure, args.data, *run))
            show(args.work / "few")
