"""What the benchmarks share: corpora, pipelines, timing and tables."""

import argparse
import os
import random
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from hashlib import blake2b
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import spacy
import srsly
import torch
from spacy.language import Language
from spacy.training import Example

import spacy_han
from spacy_han.training.initialization import initialize
from spacy_han.training.recipes import load_config

Rows = list[dict[str, Any]]

warnings.filterwarnings("ignore", "The labels of .* and not from 'rating'")


def code_version() -> str:
    """A digest of the package and its configs, so that kept results are never another version's."""
    files = [
        path for name in ("spacy_han", "spacy_han.configs") for path in Path(find_spec(name).origin).parent.rglob("*")
    ]
    sources = sorted(path.read_bytes() for path in files if path.suffix in (".py", ".cfg"))
    return blake2b(b"".join(sources), digest_size=5).hexdigest()


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="a folder with CORPUS/train.jsonl.gz and so on")
    work = Path(__file__).parent / "runs" / code_version()
    parser.add_argument("--work", type=Path, default=work, help="for models and results; by default new for new code")
    return parser


def read(data: Path, corpus: str, part: str, count: int | None = None) -> Rows:
    """All rows in file order, or a seeded sample."""
    rows: Rows = list(srsly.read_gzip_jsonl(data / corpus / f"{part}.jsonl.gz"))
    return rows if count is None else random.Random(0).sample(rows, count)


def examples(nlp: Language, rows: Rows) -> list[Example]:
    labels = sorted({str(row["label"]) for row in rows})
    made = []
    for row in rows:
        doc = nlp.make_doc(row["text"])
        reference = doc.copy()
        reference.cats = {label: float(label == str(row["label"])) for label in labels}
        made.append(Example(doc, reference))
    return made


def stock_pipeline(lang: str, rows: Rows) -> Language:
    nlp = spacy.blank(lang)
    nlp.add_pipe("textcat")
    sample = examples(nlp, rows[:100])
    nlp.initialize(lambda: sample)
    return nlp


def our_pipeline(config: str, corpus: Path, **overrides: Any) -> Language:
    """Initialised on a converted corpus, so that its tables have their real sizes. Speed needs no training."""
    paths = {"paths.train": str(corpus / "train.spacy"), "paths.dev": str(corpus / "train.spacy")}
    return initialize(load_config(config, None, paths | overrides), -1)


def train_ours(train: Rows, dev: Rows, folder: Path, **keywords: Any) -> Path:
    """Returns the model's folder."""
    spacy_han.train(train, dev=dev, out=folder, force=True, **keywords)
    return folder / "model-best"


def kernels(choice: str) -> AbstractContextManager:
    return mock.patch.dict(os.environ, SPACY_HAN_KERNELS=choice)


def side_by_side(contenders: dict[str, Callable[[Any], object]], rounds: Sequence[Any]) -> dict[str, float]:
    """Median seconds a round. The contenders take turns on each round's input, and the first round warms up."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for work in rounds:
        for name, contender in contenders.items():
            began = time.perf_counter()
            contender(work)
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - began)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def report_ratios(title: str, seconds: dict[str, float], amount: float, unit: str) -> None:
    """The first contender is the baseline."""
    baseline = next(iter(seconds.values()))
    print(title)
    for name, taken in seconds.items():
        print(f"  {name:<34}{amount / taken:>10,.0f} {unit}/s {baseline / taken:>7.1f}x", flush=True)


def markdown(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])
