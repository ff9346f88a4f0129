"""What is promised from held-out rows holds on new text."""

import random

import numpy as np
import pytest
from helpers import FAST, FOLDED, han, make_rows, module_of
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

import spacy_han
from spacy_han.decisions.confidence import NEVER, choose_threshold
from spacy_han.errors import HanError, HanWarning
from spacy_han.io.data import Data
from spacy_han.io.options import ReadOptions
from spacy_han.text.near_copies import near_copy_texts

GRID = np.linspace(0, 1, 2001)
CHANCES = {
    "noisy labels": lambda c: 0.955 * np.minimum(1, 0.5 + c),
    "flat, just below": lambda c: np.full_like(c, 0.949),
    "calibrated": lambda c: 1 - 0.5 * (1 - c) ** 3,
}


@pytest.mark.parametrize("name", list(CHANCES))
def test_a_threshold_breaks_its_promise_in_at_most_one_run_of_twenty(name):
    rng, chance, runs, broken, overclaimed = np.random.default_rng(0), CHANCES[name], 600, 0, 0
    best = chance(GRID)[-1]
    for _ in range(runs):
        places = rng.random(1000)
        found = choose_threshold(1 - 0.5 * (1 - places) ** 3, rng.random(1000) < chance(places), 0.95)
        if found.threshold < NEVER:
            broken += chance(GRID[found.threshold <= 1 - 0.5 * (1 - GRID) ** 3]).mean() < 0.95
        overclaimed += found.supported > best
    assert max(broken, overclaimed) <= binom.ppf(0.99, runs, 0.05)
    assert name != "calibrated" or found.coverage > 0.5


def test_a_model_that_is_too_sure_of_itself_still_gets_a_threshold():
    rng = np.random.default_rng(0)
    places = rng.random(3000)
    found = choose_threshold(1 - 0.05 * (1 - places) ** 3, rng.random(3000) < 1 - 0.6 * (1 - places) ** 3, 0.95)
    assert 0.5 < found.coverage < 0.72


def random_texts(count, seed=0):
    rng = random.Random(seed)
    return [" ".join(f"w{int(rng.paretovariate(0.3)) % 5000}" for _ in range(rng.randint(8, 30))) for _ in range(count)]


@given(st.integers(0, 1000), st.sampled_from(["RE: {}", "FW: FW: {}", "{} Thanks!", "  {}\n"]))
def test_near_copies_are_grouped_and_other_texts_are_not(seed, pattern):
    texts = random_texts(60, seed)
    groups = near_copy_texts(lambda: [*texts, *map(pattern.format, texts)])
    assert np.mean(groups[:60] == groups[60:]) > 0.93 and len(set(groups[:60])) > 56


def test_convert_keeps_near_copies_together_and_warns_of_a_given_file(tmp_path):
    def write(name, starts):
        lines = (f"{start}{text},{i % 2}\n" for i, text in enumerate(random_texts(300)) for start in starts)
        (tmp_path / name).write_text("text,label\n" + "".join(lines))
        return tmp_path / name

    han("convert", write("a.csv", ["", "RE: ", "FW: "]), tmp_path / "corpus")
    parts = (Data(tmp_path / "corpus" / f"{part}.spacy", ReadOptions(), labelled=True) for part in ("train", "dev"))
    train, dev = ({record.text.rpartition(": ")[2] for record in part} for part in parts)
    assert len(dev) > 20 and len(train & dev) <= 1
    assert "near-copy" in han("convert", write("b.csv", [""]), tmp_path / "other", "--dev", write("c.csv", ["RE: "]))


def topic_rows(topic, count, seed=0):
    rng = random.Random(f"{topic}{seed}")
    words = [f"{topic}{letter}" for letter in "abcdefgh"] + ["the", "film", "night", "friend", "long", "was"] * 2
    return [(" ".join(rng.choices(words, k=12)), topic) for _ in range(count)]


@pytest.fixture(scope="module")
def three_topics(tmp_path_factory):
    rows, out = [row for topic in "abc" for row in topic_rows(topic, 60)], tmp_path_factory.mktemp("topics")
    spacy_han.train(rows, out=out, overrides=FOLDED)
    return out / "model-best"


@pytest.mark.parametrize("with_pile", [False, True])
def test_a_new_label_leaves_the_old_ones_their_texts(three_topics, with_pile):
    pile = [text for topic in "abcd" for text, _ in topic_rows(topic, 60, seed=1)] if with_pile else None
    nlp = spacy_han.train(
        topic_rows("d", 60), from_=three_topics, unlabelled=pile, overrides={"training.max_steps": 20}
    )
    report = spacy_han.evaluate(nlp, [row for topic in "abcd" for row in topic_rows(topic, 50, seed=2)])
    assert min(label["recall"] for label in report.to_dict()["labels"].values()) > 0.8


def test_rows_of_one_label_neither_measure_nor_calibrate(three_topics, tmp_path):
    rows, steps = topic_rows("d", 60), {"training.max_steps": 4}
    with pytest.warns(HanWarning, match="lack most"):
        assert not spacy_han.train(rows, from_=three_topics, dev=0.3, overrides=steps).meta["performance"]
    with pytest.raises(HanError, match="cannot promise"):
        spacy_han.train(rows, from_=three_topics, dev=0.3, precision=0.9)
    (tmp_path / "a.csv").write_text("text,label\n" + "".join(f"{text},a\n" for text, _ in topic_rows("a", 40, 3)))
    assert "lack most" in han("calibrate", three_topics, tmp_path / "a.csv", fails=True)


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
