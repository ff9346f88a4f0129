"""What pinyin gives the BiLSTM alone on thucnews_titles, on clean text and with homophones swapped in."""

import json
import random
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import pypinyin
import spacy
from common import Rows, arguments, markdown, read, train_ours

MODEL = "components.textcat.model"
# The 12 runs of the table take hours at the recipe's size. This is 3 epochs, 64 wide, with no word2vec.
SMALL = {f"{MODEL}.hidden": 64, f"{MODEL}.embed.width": 64, f"{MODEL}.embed.pinyin_width": 32}
SMALL |= {"initialize.vectors": None, "training.optimizer.learn_rate": 0.004}
SMALL |= {"training.max_steps": 1575, "training.eval_frequency": 1575}
PINYIN = {"off": {"pinyin": False}, "sequence": {"combine": "sequence"}, "features": {"combine": "features"}}


def corrupt(rows: Rows, train: Rows, share: float = 0.2) -> list[str]:
    """Swap `share` of the Chinese characters for another with the same toneless reading, drawn by frequency."""
    homophones: dict[str, Counter[str]] = defaultdict(Counter)
    for character, count in Counter("".join(row["text"] for row in train)).items():
        for sound in pypinyin.lazy_pinyin(character, errors="ignore"):
            homophones[sound][character] = count
    rng, texts = random.Random(0), []
    for row in rows:
        characters = list(row["text"])
        for i, sound in enumerate(pypinyin.lazy_pinyin(row["text"], errors=lambda run: [""] * len(run))):
            if rng.random() < share and (others := {c: n for c, n in homophones[sound].items() if c != characters[i]}):
                characters[i] = rng.choices(list(others), list(others.values()))[0]
        texts.append("".join(characters))
    return texts


def measure(data: Path, folder: Path, overrides: dict[str, object]) -> list[float]:
    """Accuracy on the clean and the corrupted test set. A finished run is not repeated."""
    if not (folder / "result.json").exists():
        train, dev, test = (read(data, "thucnews_titles", part) for part in ("train", "dev", "test"))
        nlp = spacy.load(train_ours(train, dev, folder, lang="zh", overrides={f"{MODEL}.ngrams": None} | overrides))
        scores = [
            100
            * np.mean([max(doc.cats, key=doc.cats.get) == str(row["label"]) for doc, row in zip(nlp.pipe(texts), test)])
            for texts in ([row["text"] for row in test], corrupt(test, train))
        ]
        (folder / "result.json").write_text(json.dumps(scores))
    return json.loads((folder / "result.json").read_text())


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--layers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--pinyin", nargs="+", choices=list(PINYIN), default=list(PINYIN))
    parser.add_argument("--dropout", type=float, nargs="+", default=[0.1, 0.3])
    parser.add_argument("--size", choices=["small", "full"], default="small", help="full is bilstm.cfg's own")
    args, table = parser.parse_args(), []
    for layers, pinyin, dropout in product(args.layers, args.pinyin, args.dropout):
        overrides = {f"{MODEL}.embed.{name}": value for name, value in PINYIN[pinyin].items()}
        overrides |= {f"{MODEL}.layers": layers, "training.dropout": dropout} | (SMALL if args.size == "small" else {})
        scores = measure(args.data, args.work / "pinyin" / f"{args.size}-{layers}-{pinyin}-{dropout}", overrides)
        table.append([layers, pinyin, dropout, *(f"{score:.1f}" for score in scores)])
    print(markdown(["layers", "pinyin", "dropout", "clean", "corrupted"], table))
