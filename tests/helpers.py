"""Tiny pipelines and corpora for the tests."""

import random
import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import spacy
from spacy.training import Example
from typer.testing import CliRunner

from spacy_han.cli import app
from spacy_han.pipeline.components import find_classifier

ROOT = Path(__file__).parent.parent
SAMPLES, INPUTS = ROOT / "assets" / "samples", ROOT / "tests" / "inputs"
SPACY = [sys.executable, "-m", "spacy"]

WORDS = {"@architectures": "spacy-han.WordEmbed.v1", "width": 12}
CHARS = {"@architectures": "spacy-han.CharPinyinEmbed.v1", "width": 12, "pinyin_width": 6}
NGRAMS = {"@architectures": "spacy-han.NGrams.v1", "max_weights": 20_000}
CNN = {
    "@architectures": "spacy.HashEmbedCNN.v2",
    "width": 12,
    "depth": 1,
    "embed_size": 300,
    "window_size": 1,
    "maxout_pieces": 2,
    "subword_features": False,
    "pretrained_vectors": None,
}
HAN = {"@architectures": "spacy-han.HAN.v1", "word_hidden": 8, "sentence_hidden": 6, "embed": WORDS}
FLAT = {"@architectures": "spacy-han.BiLSTMAttention.v1", "hidden": 10, "layers": 2, "embed": CHARS}

DOC_TOKENS = {"own_tokens": False, "skip_whitespace": False}

MODELS = {
    "han": ("en", HAN | {"ngrams": NGRAMS}),
    "han-lstm-max": ("en", HAN | DOC_TOKENS | {"cell": "lstm", "pooling": "max"}),
    "han-cnn": ("en", HAN | {"embed": CNN, "key_projection": False}),
    "han-zh": ("zh", HAN | DOC_TOKENS | {"embed": CHARS | {"combine": "sequence"}, "pooling": "mean"}),
    "flat": ("zh", FLAT | {"layers": 1, "ngrams": NGRAMS | {"unit": "char"}}),
    "flat-sequence": ("zh", FLAT | DOC_TOKENS | {"embed": CHARS | {"combine": "sequence", "tones": True}}),
    "flat-words": ("en", FLAT | {"embed": WORDS}),
}
CLUES = {"en": {"pos": "superb", "neg": "awful"}, "zh": {"pos": "好", "neg": "差"}}
FILLER = {
    "en": ["the", "film", "was", "on", "a", "long", "night", "with", "my", "friend"],
    "zh": list("这家酒店的房间和早餐"),
}
# None of these tells of any label.
PLAIN_WORDS = "table river window garden paper engine yellow music bridge coffee winter market island pencil".split()  # noqa: SIM905


def make_text(rng, lang, clues):
    sentences = [rng.choices(FILLER[lang], k=rng.randint(2, 5)) for _ in range(rng.randint(1, 3))]
    for clue in clues:
        sentence = rng.choice(sentences)
        sentence.insert(rng.randrange(len(sentence)), clue)
    space, stop = (" ", ".") if lang == "en" else ("", "。")
    return space.join(space.join(sentence) + stop for sentence in sentences)


def make_rows(lang, count, multi=False, seed=0):
    rng, rows = random.Random(seed), []
    for i in range(count):
        labels = [label for label in CLUES[lang] if rng.random() < 0.5] if multi else [list(CLUES[lang])[i % 2]]
        rows.append((make_text(rng, lang, [CLUES[lang][label] for label in labels]), labels))
    return rows


def make_table(count=200):
    """With a date, a group, a feature and a weight."""
    return [
        {"text": text, "label": label, "stars": i % 2 + i % 3, "shop": f"s{i % 20}", "worth": 1 + i % 3}
        | {"day": str(date(2024, 1, 1) + timedelta(i))}
        for i, (text, (label,)) in enumerate(make_rows("en", count))
    ]


def texts_for(nlp, count=12):
    return [text for text, _ in make_rows(nlp.lang, count, seed=2)]


def make_examples(nlp, rows):
    cats = [{label: float(label in labels) for label in ("pos", "neg")} for _, labels in rows]
    return [Example.from_dict(nlp.make_doc(text), {"cats": c}) for (text, _), c in zip(rows, cats)]


def add_classifier(nlp, model, multi=False, name=None):
    factory = "textcat_multilabel" if multi else "textcat"
    return nlp.add_pipe(factory, name, config={"model": model | {"exclusive_classes": not multi}})


def train(nlp, multi=False, steps=60, drop=0.0, initialize=True):
    spacy.util.fix_random_seed(0)
    examples = make_examples(nlp, make_rows(nlp.lang, 64, multi))
    optimizer = nlp.initialize(lambda: examples) if initialize else nlp.resume_training()
    optimizer.learn_rate = 0.01
    for step in range(steps):
        nlp.update(examples[step % 4 :: 4], sgd=optimizer, drop=drop)
    return nlp


def build(name="han", multi=False, steps=60, **settings):
    lang, model = MODELS[name]
    nlp = spacy.blank(lang)
    add_classifier(nlp, model | settings, multi)
    return train(nlp, multi, steps)


def accuracy(nlp, multi=False):
    rows = make_rows(nlp.lang, 50, multi, seed=1)
    docs = nlp.pipe(text for text, _ in rows)
    return np.mean([[k for k, v in doc.cats.items() if v >= 0.5] == labels for doc, (_, labels) in zip(docs, rows)])


def module_of(nlp):
    return find_classifier(nlp).classifier


def features_of(nlp, text):
    """The network branch's."""
    return (
        module_of(nlp)
        .branches[0]
        .read(module_of(nlp).settings.token_type.of([nlp.make_doc(text) if isinstance(text, str) else text]))
    )


def weights_of(nlp):
    return {name: tensor.clone() for name, tensor in module_of(nlp).state_dict().items()}


def scores(doc):
    return np.array(list(doc.cats.values()))


def interrupt(*_):
    raise KeyboardInterrupt


def han(*arguments, fails=False):
    """Run `spacy han ...` in this process and return its output. A traceback is always a failure."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result.output


# Overrides that make a shipped config train in a moment.
FOLDED = {"training.max_steps": 30, "training.eval_frequency": 15, "components.textcat.model.embed.width": 16}
FAST = FOLDED | {"initialize.before_init.folds": 0}  # Without cross-validation.
QUICK = [part for name, value in FAST.items() for part in (f"--{name}", value)]

QUICK_FOLDED = QUICK[:-2]
