"""`predict --fast`, which skips the network where the n-grams are sure."""

import random

import numpy as np
import pytest
from helpers import FAST, FOLDED, make_rows, module_of

import spacy_han
from spacy_han.errors import HanWarning


def random_texts(count, seed=0):
    rng = random.Random(seed)
    return [" ".join(f"w{int(rng.paretovariate(0.3)) % 5000}" for _ in range(rng.randint(8, 30))) for _ in range(count)]


def test_fast_prediction_agrees_with_the_whole_model_whatever_the_batch(monkeypatch):
    def rows(count, seed):
        return [
            (f"{text} {own}", label) for (text, label), own in zip(make_rows("en", count), random_texts(count, seed))
        ]

    nlp = spacy_han.train(rows(1200, 0), precision=0.9, overrides=FOLDED)
    texts, network, seen = [text for text, _ in rows(400, 1)] + ["", "a film"], module_of(nlp).branches[0], []
    whole, read = spacy_han.predict(nlp, texts), network.read
    monkeypatch.setattr(network, "read", lambda tokens: seen.append(len(tokens.documents)) or read(tokens))
    fast = spacy_han.predict(nlp, texts, fast=True)
    assert 0 < sum(seen) < 200 and np.mean([a["decision"] == b["decision"] for a, b in zip(whole, fast)]) > 0.99
    for text, row in list(zip(texts, fast))[-5:]:
        assert spacy_han.predict(nlp, [text], fast=True)[0]["cats"] == pytest.approx(row["cats"], abs=1e-5)


def test_fast_prediction_says_when_it_cannot_skip():
    nlp = spacy_han.train(make_rows("en", 40), overrides=FAST)
    with pytest.warns(HanWarning, match="whole model still runs"):
        assert spacy_han.predict(nlp, ["a film"], fast=True) == spacy_han.predict(nlp, ["a film"])
