"""What pinyin gives the default Chinese model on thucnews_titles, on clean text and with homophones swapped in."""

import random
from collections import Counter, defaultdict

import pypinyin
from common import Rows, arguments, markdown, read, train_ours

import spacy_han

MODEL = "components.textcat.model"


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


if __name__ == "__main__":
    args = arguments(f"{__doc__} It needs that model from accuracy.py.").parse_args()
    train, dev, test = (read(args.data, "thucnews_titles", part) for part in ("train", "dev", "test"))
    scratch = {f"{MODEL}.pretrained": False}
    no_pinyin = {f"{MODEL}.{block}.pinyin": False for block in ("embed", "ngrams")}
    folders = {"the default": args.work / "accuracy" / "thucnews_titles" / "default"}
    for name, overrides in {"from scratch": scratch, "from scratch, without pinyin": scratch | no_pinyin}.items():
        folders[name] = args.work / "pinyin" / name
        if not (folders[name] / "dev-metrics.json").exists():
            train_ours(train, dev, folders[name], lang="zh", overrides=overrides)
    corrupted = [row | {"text": text} for row, text in zip(test, corrupt(test, train))]
    table = [
        [name, *(f"{100 * spacy_han.evaluate(folder / 'model-best', rows).accuracy:.1f}" for rows in (test, corrupted))]
        for name, folder in folders.items()
    ]
    print(markdown(["model", "clean", "corrupted"], table))
