"""What training reports, against what the model then scores on later rows or unseen groups."""

import random
import time
import warnings
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from common import Rows, arguments, markdown, read

import spacy_han

PRECISION = 0.8
TABLES = {"news_topics": {}, "airline_lounges": {}, "news_bias": {"group_column": "source"}}
AT_RANDOM = {"date_column": "none", "group_column": "none"}


def run(train: Rows, test: Rows, **keywords: Any) -> list[str]:
    began = time.process_time()
    nlp = spacy_han.train(train, text_column="text", label_column="label", progress=False, **keywords)
    seconds = time.process_time() - began
    reported = nlp.meta["performance"]
    true = spacy_han.evaluate(nlp, test, progress=False).to_dict()
    shares = reported["accuracy"], true["accuracy"], true["precision"], true["coverage"]
    return [reported["method"], *("–" if one is None else f"{100 * one:.1f}" for one in shares), f"{seconds:.0f}"]


def with_random_dates(rows: Rows) -> Rows:
    rng = random.Random(0)
    return [row | {"date": date(2020, 1, 1) + timedelta(rng.randrange(1000))} for row in rows]


def truthfulness(data: Path) -> None:
    lines = []
    for table, keywords in TABLES.items():
        train, test = (read(data / "tables", table, part) for part in ("train", "test"))
        lines += [[table, *run(train, test, precision=PRECISION, **own)] for own in (AT_RANDOM, keywords)]
    train = with_random_dates(read(data, "aclimdb", "train", 12_000))
    test = read(data, "aclimdb", "test", 4000)
    lines += [["aclimdb, random dates", *run(train, test, precision=0.95, **own)] for own in (AT_RANDOM, {})]
    print(markdown(["Table", "Method", "Reported", "True", "Precision", "Coverage", "Seconds"], lines))


def recency(data: Path) -> None:
    """On the latest fifth of the training rows. The latest third of the others counts once, or three times."""
    lines = []
    for table in "news_topics", "airline_lounges":
        rows = sorted(read(data / "tables", table, "train"), key=lambda row: row["date"])
        for end in len(rows), len(rows) * 4 // 5:
            earlier = rows[: end * 4 // 5]
            later = rows[end * 4 // 5 : end]
            recent = earlier[len(earlier) * 2 // 3 :]
            settings = AT_RANDOM | {"overrides": {"initialize.before_init.small_corpus": 10_000}}
            lines.append([table, end, *(run(earlier + copies * recent, later, **settings)[2] for copies in (0, 2))])
    print(markdown(["Table", "Rows", "Even weights", "Recent rows thrice"], lines))


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", default=["truthfulness", "recency"])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in args.parts:
        {"truthfulness": truthfulness, "recency": recency}[part](args.data)
