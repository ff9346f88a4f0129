"""A start from the labels' names and a pile, with no labelled row or a few, on even and uneven data."""

import random
from functools import partial
from itertools import product
from pathlib import Path

import few_peers
import numpy as np
from common import Rows, arguments, markdown, read
from encoder_cache import cache_encoders
from few_tasks import SHORT, TASKS, kept, lang_of, rows_of

import spacy_han
from spacy_han._util.progress import showing_progress
from spacy_han.io.label_files import describe_labels

PILE, BART_PAIRS = 3000, 400


def thinned(rows: Rows, labels: list[str], order: int) -> Rows:
    """Label k of K, in a random order, keeps 1 / (1 + 19 k / max(K - 1, 4)) of its rows. Order 0 keeps all."""
    ranked, rng = random.Random(order).sample(labels, len(labels)), random.Random(order)
    shares = {label: 1 / (1 + 19 * k / max(len(labels) - 1, 4)) for k, label in enumerate(ranked)}
    return [row for row in rows if not order or rng.random() < shares[row["label"]]]


def split(data: Path, task: str, order: int, tested: str) -> tuple[list[str], Rows, list[str], Rows]:
    """The labels, rows that can be labelled, the pile and the rows to test on."""
    pool = rows_of(data, task, "pool") if task in SHORT else read(data, task, "train", PILE)
    labels = sorted({str(row["label"]) for row in pool})
    labelled, pile, test = (
        thinned(rows, labels, order) for rows in (rows_of(data, task, "train"), pool, rows_of(data, task, tested))
    )
    return labels, labelled, [row["text"] for row in pile[:PILE]], test


def share_right(guesses: list[str], rows: Rows) -> float:
    return float(np.mean([guess == row["label"] for guess, row in zip(guesses, rows)]))


def measure(data: Path, tested: str, system: str, task: str, order: int) -> float:
    (labels, labelled, pile, test), lang = split(data, task, order, tested), lang_of(task)
    names = dict(zip(describe_labels(labels, {}), labels))
    if system == "cosine":  # With the first encoder, which is the better one at this.
        texts, own = (few_peers.embed(one, lang)[:, :384] for one in ([row["text"] for row in test], list(names)))
        return share_right([labels[i] for i in (texts @ own.T).argmax(1)], test)
    if system == "bart":
        from transformers import pipeline

        test = random.Random(0).sample(test, max(20, BART_PAIRS // max(len(labels), 4)))
        classify = pipeline("zero-shot-classification", "facebook/bart-large-mnli", dtype="bfloat16", batch_size=16)
        return share_right([names[classify(row["text"], list(names))["labels"][0]] for row in test], test)
    size, _, with_pile = system.partition("+")
    given = {"unlabelled": pile, "label_descriptions": labels} if with_pile else {}
    nlp = spacy_han.train(labelled[: int(size)] or None, lang=lang, config="few", **given)
    return spacy_han.evaluate(nlp, test).accuracy


def multi_label(data: Path, task: str) -> float:
    """Micro F1, where every other text is two texts joined."""

    def joined(rows: Rows) -> Rows:
        parts = [rows[i : i + 1 + i // 2 % 2] for i in range(0, len(rows), 2)]
        return [
            {"text": " ".join(r["text"] for r in own), "labels": sorted({r["label"] for r in own})} for own in parts
        ]

    pool, test = (joined(rows_of(data, task, part)[:2000]) for part in ("pool", "test"))
    labels = sorted({label for row in pool for label in row["labels"]})
    nlp = spacy_han.train(None, unlabelled=[row["text"] for row in pool], label_descriptions=labels, multi_label=True)
    return spacy_han.evaluate(nlp, test).micro_f1


if __name__ == "__main__":
    parser = arguments(__doc__)
    systems = ["cosine", "0+pile", "50", "50+pile", "250", "250+pile", "bart"]
    parser.add_argument("--systems", nargs="*", choices=systems, default=systems)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=SHORT)
    parser.add_argument("--orders", nargs="+", type=int, default=[0, 1, 2, 3], help="0 is even")
    parser.add_argument("--tested", default="test", choices=["test", "train"], help="train, as dev for no labels")
    parser.add_argument("--multi-label", action="store_true")
    args = parser.parse_args()
    cache_encoders(args.work)
    work, table = args.work / "names" / args.tested, []
    with showing_progress(False):
        for system, even in product(args.systems, (True, False)):
            if orders := [order for order in args.orders if (order == 0) == even]:
                run = partial(measure, args.data, args.tested, system)
                found = [
                    100 * np.mean([kept(work / f"{system}-{t}-{o}.json", partial(run, t, o)) for o in orders])
                    for t in args.tasks
                ]
                table.append([system, "even" if even else "uneven", *(f"{x:.1f}" for x in (*found, np.mean(found)))])
        for task in args.tasks if args.multi_label else ():
            kept(work / f"multi-label-{task}.json", partial(multi_label, args.data, task))
    print(markdown(["labelled rows", "pile", *args.tasks, "mean"], table))
