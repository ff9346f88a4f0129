"""One text at a time, beside spaCy's bag of words. It needs the models from accuracy.py."""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Before NumPy and PyTorch load.

import time  # noqa: E402
from collections.abc import Callable  # noqa: E402
from pathlib import Path  # noqa: E402

import numpy as np  # noqa: E402
import spacy  # noqa: E402
from common import arguments, examples, markdown, read  # noqa: E402

import spacy_han  # noqa: E402
from spacy_han.exporting.session import open_session, run_session  # noqa: E402

BAG = {"@architectures": "spacy.TextCatBOW.v3", "exclusive_classes": True, "ngram_size": 1, "no_output_layer": False}
WARM_UP = 200
TURN = 20


def bag_of_words(lang: str, rows: list[dict]) -> spacy.Language:
    """Speed needs no training."""
    nlp = spacy.blank(lang)
    nlp.add_pipe("textcat", config={"model": BAG})
    nlp.initialize(lambda: examples(nlp, list({row["label"]: row for row in rows}.values())))
    return nlp


def milliseconds(contenders: dict[str, Callable[[str], object]], texts: list[str]) -> dict[str, list[float]]:
    """They take turns of a few texts, which none has seen before."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for first in range(0, len(texts), TURN):
        for name, contender in contenders.items():
            for text in texts[first : first + TURN]:
                began = time.perf_counter()
                contender(text)
                times[name].append(1000 * (time.perf_counter() - began))
    return {name: own[WARM_UP:] for name, own in times.items()}


def measure(model: Path, rows: list[dict]) -> list[str]:
    nlp = spacy.load(model)
    other = spacy.load(model)
    spacy_han.export(nlp, model.parent / "latency.onnx")
    session = open_session(model.parent / "latency.onnx", threads=1)
    contenders = {
        "bag": bag_of_words(nlp.lang, rows),
        "nlp": nlp,
        "predict": lambda text: spacy_han.predict(other, [text]),
        "graph": lambda text: run_session(session, [text]),
    }
    times = milliseconds(contenders, [row["text"] for row in rows])
    bag = np.median(times["bag"])
    return [
        f"{np.median(own):.2f} / {np.quantile(own, 0.99):.2f} ({np.median(own) / bag:.1f}×)" for own in times.values()
    ]


def banking(data: Path, work: Path) -> Path:
    model = work / "banking77" / "model-best"
    if not model.exists():
        spacy_han.train([data / "few/banking77" / f"{part}.jsonl.gz" for part in ("train", "pool")], out=model.parent)
    return model


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--tasks", nargs="+", default=["banking77", "aclimdb", "thucnews_titles", "chnsenticorp"])
    args = parser.parse_args()
    lines = []
    for task in args.tasks:
        is_few = task == "banking77"
        model = banking(args.data, args.work) if is_few else args.work / "accuracy" / task / "default" / "model-best"
        lines.append([task, *measure(model, read(args.data / "few" if is_few else args.data, task, "test", 1200))])
    print(markdown(["Median / 99th percentile, ms", "Bag of words", "`nlp(text)`", "`predict`", "Graph"], lines))
