"""A model that learns on from rows of a few labels keeps the others."""

import random

import pytest
from helpers import FOLDED, han

import spacy_han
from spacy_han.errors import HanError, HanWarning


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
