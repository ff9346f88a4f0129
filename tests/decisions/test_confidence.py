"""A threshold keeps its promise on new text."""

import numpy as np
import pytest
from scipy.stats import binom

from spacy_han.decisions.confidence import NEVER, choose_threshold
from spacy_han.labels.rules import Rules
from spacy_han.labels.space import LabelSpace


@pytest.mark.parametrize("exclusive, separator", [(True, None), (True, ":"), (False, None)])
def test_a_row_whose_label_the_model_lacks_is_wrong_whatever_is_decided(exclusive, separator):
    space = LabelSpace(("a:x", "a:y", "b:x"), exclusive, Rules(level_separator=separator))
    truths = space.to_hard_labels(space.targets_to_judge([{"c:x": 1.0}, {"a:z": 1.0}, {"a:x": 1.0, "c:x": 0.0}]))
    for chosen in [1, 0, 0], [1, 1, 0], [0, 0, 0]:
        assert not space.are_right(np.array([chosen] * 3, bool), truths)[:2].any()
    assert space.are_right(np.array([[1, 0, 0]] * 3, bool), truths)[2]


def test_an_even_split_names_a_parent_only_if_it_has_all_of_its_leaves_and_no_others():
    space = LabelSpace(("a:x", "a:y", "b:x", "b:y", "b:z"), True, Rules(level_separator=":"))
    parents = [{"a": 1.0}, {"b": 1.0}]
    others = [{"a:x": 0.5, "b:x": 0.5}, {"b:x": 0.5, "b:y": 0.5}, {"a:x": 0.6, "a:y": 0.4}, {"a:x": 1.0}]
    assert space.are_parents(space.targets(parents + others)).tolist() == [True] * 2 + [False] * 4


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
