"""`predict` against the SVM and fastText, the time of each stage, a busy machine, and a fresh process.

It needs the models from accuracy.py.
"""

import pickle
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import fasttext
import peers
import spacy
import torch
from common import arguments, markdown, read, report_ratios, side_by_side

import spacy_han
from spacy_han.nn.kernels.products import product
from spacy_han.pipeline.components import find_classifier
from spacy_han.text.own_tokens import OwnTokens

TASKS = {"aclimdb": 25_000, "thucnews_titles": 10_000}
ROUNDS = 6


def texts_of(data: Path, task: str) -> list[str]:
    return [row["text"] for row in read(data, task, "test", TASKS[task])]


def seconds_of(work: Callable[..., Any], *args: Any, **keywords: Any) -> float:
    began = time.perf_counter()
    work(*args, **keywords)
    return time.perf_counter() - began


@contextmanager
def one_thread() -> Iterator[None]:
    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(usual)


@one_thread()
def bulk(data: Path, models: Path) -> None:
    for task, count in TASKS.items():
        nlp, texts = spacy.load(models / task / "default" / "model-best"), texts_of(data, task)
        _, vectorizer, svm = pickle.loads((models / task / "svm" / "svm.pickle").read_bytes())
        contenders = {
            "TF-IDF SVM": lambda batch, svm=svm, v=vectorizer: svm.decision_function(v.transform(batch)),
            "spacy_han.predict": lambda batch, nlp=nlp: spacy_han.predict(nlp, batch, progress=False),
        }
        linear = fasttext.load_model(str(models / task / "fasttext" / "model.bin"))
        pattern = peers.token_pattern(nlp.lang)
        contenders["spacy_han.predict, fast"] = partial(spacy_han.predict, nlp, fast=True, progress=False)
        contenders["fastText"] = lambda batch, m=linear, p=pattern: m.predict(
            [" ".join(p.findall(t.lower())) for t in batch]
        )
        seconds = side_by_side(contenders, [texts[i::ROUNDS] for i in range(ROUNDS)])
        report_ratios(f"{task}, one thread", seconds, count / ROUNDS, "docs")
        whole, fast = (spacy_han.predict(nlp, texts, fast=fast, progress=False) for fast in (False, True))
        print(f"  the same label: {statistics.mean(a['predicted'] == b['predicted'] for a, b in zip(whole, fast)):.2%}")


@one_thread()
@torch.no_grad()
def stages(data: Path, models: Path) -> None:
    """Over the test set, from an empty cache. The ceiling is the core's rate for a product that fits its cache."""
    left, right = torch.randn(1536, 192), torch.randn(192, 192)
    rate = 2 * 1536 * 192 * 192 / min(seconds_of(product, left, right) for _ in range(200))
    columns = []
    for task in TASKS:
        nlp, texts = spacy.load(models / task / "default" / "model-best"), texts_of(data, task)
        classifier, spent, size = find_classifier(nlp).classifier, Counter(), 120 if nlp.lang == "en" else 1500
        spacy_han.predict(nlp, texts[:8])
        network = classifier.branches[0].network
        parts = [network.word_encoder, network.word_pooling]
        weights = (p for part in parts for name, p in part.named_parameters() if p.ndim == 2 and "_ih" not in name)
        operations = 2 * sum(weight.numel() for weight in weights)  # A word's input projection is looked up.
        for first in range(0, len(texts), size):
            marks = [time.perf_counter()]
            tokens = OwnTokens.of_texts(texts[first : first + size])
            marks.append(time.perf_counter())
            for branch in classifier.branches:
                batch = classifier.read_tokens(tokens, [branch])
                marks.append(time.perf_counter())
                branch.predict(batch.features[branch], batch)
                marks.append(time.perf_counter())
            names = "tokens", "the network's inputs", "the network", "finding n-grams", "adding n-grams"
            spent.update({name: end - start for name, start, end in zip(names, marks, marks[1:])})
            spent["the network at the core's ceiling"] += len(tokens) * operations / rate
        columns.append([round(1e6 * seconds / len(texts)) for seconds in spent.values()])
    print(markdown(["microseconds a text", *TASKS], list(zip(spent, *columns))))
    print(f"The ceiling is {rate / 1e9:.0f} billion operations a second.")


@contextmanager
def busy(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def latency(data: Path, models: Path) -> None:
    nlp = spacy.load(models / "aclimdb" / "default" / "model-best")
    texts, times = iter(text[:150] for text in texts_of(data, "aclimdb")), {0: [], 2: [], 6: []}
    nlp(next(texts))
    for count in 5 * list(times):
        with busy(count):
            time.sleep(0.3)
            times[count] += [1000 * seconds_of(nlp, next(texts)) for _ in range(200)]
    table = [[n, *(f"{f(own):.2f}" for f in (statistics.median, statistics.mean))] for n, own in times.items()]
    print(markdown(["busy processes", "median ms", "mean ms"], table))


def training(data: Path, models: Path) -> None:
    rows, steps = read(data, "aclimdb", "train", 4000), {"training.max_steps": 150, "training.eval_frequency": 50}
    spacy_han.train(rows[:100], dev=0.2, overrides={"training.max_steps": 2}, progress=False)
    for count in 0, 2:
        with busy(count):
            seconds = seconds_of(spacy_han.train, rows, overrides=steps, progress=False)
        print(f"Training beside {count} busy processes: {seconds:.0f} s", flush=True)


@one_thread()
def encoders(data: Path, models: Path) -> None:
    """Training `few` on 1,000 rows, and its accuracy, with and without bfloat16."""
    rows, test = (read(data / "few", "ag_news", part) for part in ("train", "test"))
    spacy_han.train(rows[:20], config="few", progress=False)
    for choice in "never", "always":
        began, overrides = time.perf_counter(), {"components.textcat.model.encoder.bfloat16": choice}
        nlp = spacy_han.train(rows, config="few", overrides=overrides, progress=False)
        trained, accuracy = time.perf_counter(), spacy_han.evaluate(nlp, test[:1000], progress=False).accuracy
        print(f"{choice}: train {trained - began:.0f} s, test {time.perf_counter() - trained:.0f} s, {accuracy:.1%}")


def suggesting(data: Path, models: Path) -> None:
    nlp, texts = spacy.load(models / "aclimdb" / "default" / "model-best"), texts_of(data, "aclimdb")[:4000]
    spacy_han.suggest(nlp, texts[:100], n=5, progress=False)
    print({n: f"{seconds_of(spacy_han.suggest, nlp, texts, n=n, progress=False):.1f} s" for n in (200, 400, 800)})


def start(data: Path, models: Path) -> None:
    programs = {
        "import spacy, torch": "import spacy, torch",
        "load and predict": f"import spacy; spacy.load({str(models / 'aclimdb/default/model-best')!r})('A fine film.')",
    }
    contenders = {
        name: lambda _, code=code: subprocess.run([sys.executable, "-c", code], check=True)
        for name, code in programs.items()
    }
    print("A fresh process, in seconds:", side_by_side(contenders, range(ROUNDS)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (bulk, stages, latency, training, encoders, suggesting, start)}
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    args = parser.parse_args()
    for name in args.parts:
        parts[name](args.data, args.work / "accuracy")
