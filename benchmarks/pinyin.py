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

from spacy_han.bridge.pipes import find_classifier

MODEL = "components.textcat.model"
# The runs of the table take hours at the recipe's size. This is 2 epochs, 64 wide, with no word2vec.
SMALL = {f"{MODEL}.hidden": 64, f"{MODEL}.embed.width": 64, f"{MODEL}.embed.pinyin_width": 32}
SMALL |= {"initialize.vectors": None, "training.optimizer.learn_rate": 0.004}
SMALL |= {"training.max_steps": 1050, "training.eval_frequency": 1050}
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


def score(data: Path, model: Path) -> list[float]:
    """The network's accuracy on the clean and the corrupted test set, without any n-gram branch."""
    nlp, train, test = spacy.load(model), read(data, "thucnews_titles", "train"), read(data, "thucnews_titles", "test")
    find_classifier(nlp).classifier.mix[1:] = 0
    return [
        100 * np.mean([max(doc.cats, key=doc.cats.get) == str(row["label"]) for doc, row in zip(nlp.pipe(texts), test)])
        for texts in ([row["text"] for row in test], corrupt(test, train))
    ]


def measure(data: Path, folder: Path, overrides: dict[str, object]) -> list[float]:
    """A finished run is not repeated."""
    if not (folder / "result.json").exists():
        train, dev = (read(data, "thucnews_titles", part) for part in ("train", "dev"))
        model = train_ours(train, dev, folder, lang="zh", overrides={f"{MODEL}.ngrams": None} | overrides)
        (folder / "result.json").write_text(json.dumps(score(data, model)))
    return json.loads((folder / "result.json").read_text())


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--full", action="store_true", help="accuracy.py's model, beside its recipe without pinyin")
    args, table = parser.parse_args(), []
    if args.full:
        default = args.work / "accuracy" / "thucnews_titles" / "default"
        print("features", score(args.data, default / "model-best"), flush=True)
        overrides = {f"{MODEL}.embed.pinyin": False, "paths.vectors": str(default / "vectors")}
        print("off", measure(args.data, args.work / "pinyin" / "full-off", overrides))
    else:
        runs = [*product([1, 2], PINYIN, [0.1, 0.3], [True]), (1, "off", 0.3, False), (1, "features", 0.3, False)]
        for layers, pinyin, dropout, noise in runs:
            embed = PINYIN[pinyin] | ({} if noise else {"homophone_noise": 0.0, "char_dropout": 0.25})
            overrides = {f"{MODEL}.embed.{name}": value for name, value in embed.items()}
            overrides |= {f"{MODEL}.layers": layers, "training.dropout": dropout} | SMALL
            folder = args.work / "pinyin" / f"{layers}-{pinyin}-{dropout}{'' if noise else '-no-noise'}"
            scores = (f"{value:.1f}" for value in measure(args.data, folder, overrides))
            table.append([layers, pinyin, dropout, "yes" if noise else "no", *scores])
        print(markdown(["layers", "pinyin", "dropout", "homophone noise", "clean", "corrupted"], table))
