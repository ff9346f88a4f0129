"""The accuracy tasks. Every system gets the same train, dev and test rows."""

from pathlib import Path
from typing import NamedTuple

from common import Rows, read

from spacy_han.decisions.splitter import Splitter
from spacy_han.text.near_copies import fingerprint

CORPORA = {
    "aclimdb": "aclimdb",
    "aclimdb-2000": "aclimdb",
    "amazon_stars": "amazon_stars",
    "yelp_stars": "yelp_stars",
    "hyperpartisan": "hyperpartisan",
    "banking77": "few/banking77",
    "german_tweets": "few/german_tweets",
    "reuters21578": "reuters21578",
    "thucnews_titles": "thucnews_titles",
    "thucnews_titles-1000": "thucnews_titles",
    "chnsenticorp": "chnsenticorp",
    "fewclue_csldcp": "fewclue_csldcp",
}
LANGUAGES = {"german_tweets": "de", "thucnews_titles": "zh", "chnsenticorp": "zh", "fewclue_csldcp": "zh"}


class Task(NamedTuple):
    lang: str
    multi_label: bool
    labels: list[str]
    train: Rows
    """Each row has `text` and `labels`."""
    dev: Rows
    test: Rows


def load_task(data: Path, name: str, seed: int = 0) -> Task:
    corpus = CORPORA[name]
    size = name.partition("-")[2]

    def rows(part: str, count: int | None = None) -> Rows:
        return [
            {"text": r["text"], "labels": r.get("labels") or [str(r["label"])]} for r in read(data, corpus, part, count)
        ]

    train = rows("train", int(size) if size else None)
    train += rows("pool") if name == "banking77" else []
    test = rows("test")
    if (data / corpus / "dev.jsonl.gz").exists():
        dev = rows("dev")
    else:  # The split that `spacy han train` makes by default.
        splitter = Splitter([fingerprint(row["text"]) for row in train], [row["labels"] for row in train])
        parts = splitter.hold_out({"dev": 0.1}, seed)
        train, dev = ([row for row, part in zip(train, parts) if part == wanted] for wanted in ("train", "dev"))
    if corpus == "chnsenticorp":
        seen = {row["text"] for row in train}
        dev, test = ([row for row in part if row["text"] not in seen] for part in (dev, test))
    labels = sorted({label for row in train + dev + test for label in row["labels"]})
    return Task(LANGUAGES.get(name.partition("-")[0], "en"), corpus == "reuters21578", labels, train, dev, test)
