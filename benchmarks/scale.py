"""Time and peak memory of the commands on ten times aclimdb, and of one document at spaCy's limit."""

import json
import os
import random
import subprocess
import sys
from functools import partial
from pathlib import Path

from common import arguments, markdown, read

LONG = """
import re, sys, time, spacy, spacy_han
from spacy.training import Example
nlp, text = spacy.load(sys.argv[1]), open(sys.argv[2], encoding="utf-8").read()
def train(text):
    doc = nlp.make_doc(text)
    doc.cats = {nlp.get_pipe("textcat").labels[0]: 1.0}
    nlp.update([Example(doc, doc)])
work = {"predict": nlp, "train": train, "explain": lambda text: spacy_han.explain(nlp, text)}[sys.argv[3]]
work(text[:1000])
for size in len(text) // 4, len(text):
    began = time.process_time()
    work(text[:size])
    print(f"{time.process_time() - began:.1f}")
"""

COPIES = """
import itertools, srsly, sys, time
from spacy_han.text.near_copies import near_copy_texts
texts = [row["text"] for row in itertools.islice(srsly.read_gzip_jsonl(sys.argv[1]), int(sys.argv[2]))]
near_copy_texts(lambda: texts[:10])
began = time.process_time()
groups = near_copy_texts(lambda: ("RE: " * n + text for n in range(10) for text in texts))
print(round(time.process_time() - began), len(set(groups)))
"""
FLAT = """
import random, sys, psutil
from spacy_han.scoring.base import Text
from spacy_han.scoring.scorer import Scorer
scorer, rng = Scorer(sys.argv[1]), random.Random(0)
for batch in range(1, 401):
    texts = [" ".join(f"{rng.getrandbits(40):x}" for _ in range(8)) + " a fine film." * 8 for _ in range(500)]
    scorer.score(list(map(Text, texts)))
    if batch % 100 == 0:
        print(round(psutil.Process().memory_info().rss / 1e6))
"""


def measure(*command: object) -> tuple[float, float, list[str]]:
    """A Python process's CPU seconds, its peak memory in GB, and its output."""
    process = subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.PIPE, text=True)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {command}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6, output.split()


def corpus(command: str, data: Path, work: Path, models: Path) -> None:
    """Each copy of a review gets a word of its own, so that none is a duplicate. The file is sorted by label."""
    for copies in 10, 1:
        path, out = work / f"{command}-{copies}.jsonl", work / f"{command}-{copies}"
        with path.open("w", encoding="utf-8") as file:
            for i, row in enumerate(read(data, "aclimdb", "train")):
                file.writelines(json.dumps(row | {"text": f"{row['text']} r{i}x{n}"}) + "\n" for n in range(copies))
        options = {
            "convert": [path, out],
            "train": [
                path,
                out,
                "--force",
                "--training.max_epochs",
                1,
                "--components.textcat.model.pretrained",
                "false",
            ],
            "predict": [models / "aclimdb" / "default" / "model-best", path, out / "predicted.jsonl"],
        }
        seconds, memory, _ = measure("-m", "spacy", "han", command, *options[command])
        print(f"{command}, {copies} x aclimdb: {seconds:.0f} s, {memory:.2f} GB", flush=True)
        path.unlink()


def long(data: Path, work: Path, models: Path) -> None:
    table = []
    for task in "aclimdb", "chnsenticorp":
        text = " ".join(row["text"] for row in read(data, task, "train"))
        bare = "".join(character for character in text[:1_500_000] if character.isalnum() or character == " ")
        kinds = {"prose": text, "no punctuation": bare, "symbols": "!?#" * 333_334}
        for kind, action in [*((kind, "predict") for kind in kinds), ("prose", "explain"), ("prose", "train")]:
            (work / "long.txt").write_text(kinds[kind][:1_000_000], "utf-8")
            _, memory, seconds = measure(
                "-c", LONG, models / task / "default" / "model-best", work / "long.txt", action
            )
            table.append([task, kind, action, *seconds, f"{memory:.2f}"])
    print(markdown(["model", "text", "action", "250,000 characters, s", "1,000,000, s", "GB"], table))


def labels(data: Path, work: Path, models: Path) -> None:
    """Made-up rows: part of a review, with two of its label's three words."""
    rng, texts = random.Random(0), [row["text"].split()[:40] for row in read(data, "aclimdb", "train")]
    with (work / "labels.jsonl").open("w", encoding="utf-8") as file:
        for i in range(50_000):
            words = rng.sample(texts[i % len(texts)], 10) + [f"{c}{i % 5000}" for c in rng.sample("xyz", 2)]
            file.write(json.dumps({"text": " ".join(rng.sample(words, 12)), "label": f"label {i % 5000}"}) + "\n")
    seconds, memory, _ = measure("-m", "spacy", "han", "train", work / "labels.jsonl", work / "labels", "--force")
    accuracy = json.loads((work / "labels" / "dev-metrics.json").read_text("utf-8"))["accuracy"]
    print(f"5,000 labels on 50,000 rows: {seconds:.0f} s, {memory:.2f} GB, dev accuracy {accuracy:.1%}")


def copies(data: Path, work: Path, models: Path) -> None:
    """Finding near-copies, where each review stands with ten different beginnings."""
    for reviews in 2500, 25_000:
        seconds, memory, (own, groups) = measure("-c", COPIES, data / "aclimdb" / "train.jsonl.gz", reviews)
        print(f"{10 * reviews:,} texts: {own} s of {seconds:.0f}, {memory:.2f} GB, {int(groups):,} groups", flush=True)


def flat(data: Path, work: Path, models: Path) -> None:
    megabytes = measure("-c", FLAT, models / "aclimdb" / "default" / "model-best")[2]
    print("MB after each 50,000 predictions of unseen words:", ", ".join(megabytes))


if __name__ == "__main__":
    parts = {name: partial(corpus, name) for name in ("convert", "train", "predict")}
    parts |= {"long": long, "flat": flat, "copies": copies, "labels": labels}
    parser = arguments(f"{__doc__} predict, long and flat use the models from accuracy.py.")
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    args = parser.parse_args()
    (args.work / "scale").mkdir(parents=True, exist_ok=True)
    for name in args.parts:
        parts[name](args.data, args.work / "scale", args.work / "accuracy")
