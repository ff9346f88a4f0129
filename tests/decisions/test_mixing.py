"""Scores are the probabilities that the rows support, also where the texts say little."""

import random

import numpy as np
import pytest
import srsly
from helpers import FOLDED, INPUTS, PLAIN_WORDS

import spacy_han
from spacy_han.decisions.groups import in_dominant_group
from spacy_han.decisions.mixing import fit_mix


def noise(rng):
    return " ".join([*rng.choices(PLAIN_WORDS, k=5), *(f"w{rng.randrange(3000)}" for _ in range(3))])


def test_labels_get_offsets_only_where_their_shares_are_missed():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(2000, 1, 3))
    for shift, balanced, expected in ([0, 0, 0], False, 0), ([1, 0, -1], False, 1), ([1, 0, -1], True, 0):
        targets = np.eye(3)[(logits[:, 0] + shift + rng.gumbel(size=(2000, 3))).argmax(1)]
        offsets = fit_mix(logits, targets, np.ones(1), True, balanced=balanced).offsets
        np.testing.assert_allclose(offsets, [expected, 0, -expected], atol=0.15 * expected)


@pytest.mark.parametrize("overrides", [{}, FOLDED], ids=["pretrained", "from scratch"])
def test_with_texts_that_say_nothing_a_score_is_the_labels_weighted_share(overrides):
    rng = random.Random(0)
    rows = [{"text": noise(rng), "label": "no" if i % 5 else "yes", "worth": 1 if i % 5 else 20} for i in range(600)]
    nlp = spacy_han.train(rows, weight_column="worth", overrides=overrides)
    assert np.mean([nlp(noise(rng)).cats["yes"] for _ in range(200)]) == pytest.approx(0.83, abs=0.05)
    assert nlp.meta["performance"]["accuracy"] == pytest.approx(0.83, abs=0.04)


@pytest.mark.parametrize("lang", ["en", "nl"], ids=["pretrained", "from scratch"])
def test_a_small_multi_label_model_gives_its_rows_their_own_labels(lang):
    rows = list(srsly.read_jsonl(INPUTS / "cells" / "few-multi-label.jsonl"))
    nlp = spacy_han.train(rows, lang=lang)
    assert [sorted(nlp(row["text"])._.decision) for row in rows] == [sorted(row["labels"]) for row in rows]


def test_a_multi_label_model_of_noise_does_not_give_every_label():
    rng = random.Random(0)
    nlp = spacy_han.train(
        [{"text": noise(rng), "labels": [c for c in "abc" if rng.random() < 0.4]} for _ in range(300)]
    )
    assert np.mean([list(nlp(noise(rng)).cats.values()) for _ in range(100)]) < 0.5


@pytest.mark.parametrize("sizes, masked", [([90, 5, 5], 90), ([40, 30, 30], 0), ([9, 1, 1], 0), ([100], 0)])
def test_which_group_is_dominant(sizes, masked):
    assert in_dominant_group(np.repeat(np.arange(len(sizes)), sizes)).sum() == masked


@pytest.mark.parametrize("dev", [None, 0.1])
def test_a_dominant_group_does_not_drag_the_figure_down(dev):
    """Each label has 30 clues, so a tenth of the rows teaches few of them."""

    def make_rows(count, seed):
        rng = random.Random(seed)
        rows = []
        for i in range(count):
            clue = rng.randrange(120)
            word = "".join(random.Random(clue).choices("bcdfgkmpqvxz", k=7))
            rows.append(
                {
                    "text": f"{noise(rng)} {word}",
                    "label": f"L{clue % 4}",
                    "user": f"u{i}" if i % 10 == 0 else "anonymous",
                }
            )
        return rows

    nlp = spacy_han.train(make_rows(1000, 0), group_column="user", dev=dev)
    true = spacy_han.evaluate(nlp, make_rows(500, 1)).accuracy
    assert true > 0.9 and nlp.meta["performance"]["accuracy"] == pytest.approx(true, abs=0.06)


def test_the_shares_of_a_few_large_groups_give_no_label_an_offset():
    groups = np.arange(900) // 100
    targets = np.eye(3)[[0, 0, 0, 0, 0, 1, 1, 2, 2]][groups]
    logits = np.random.default_rng(0).normal(size=(900, 1, 3))
    assert fit_mix(logits, targets, np.ones(1), True).offsets.argmax() == 0
    assert not fit_mix(logits, targets, np.ones(1), True, groups=groups).offsets.any()
