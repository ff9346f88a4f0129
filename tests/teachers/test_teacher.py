"""What a function may return."""

import numpy as np
import pandas as pd
import pytest

import spacy_han
from spacy_han.io.data import Data
from spacy_han.io.options import ReadOptions
from spacy_han.teachers.answers import Answers
from spacy_han.teachers.store import open_store
from spacy_han.teachers.teacher import FunctionTeacher

LABELS = ["billing", "delivery", "technical"]
TEXTS = ["The fee", "The box", "The app"]
SCORES = np.array([[0.6, 0.3, 0.1], [0.1, 0.5, 0.4], [0.35, 0.25, 0.4]])
RANKED = [[{"label": LABELS[i], "score": row[i]} for i in np.argsort(-row)] for row in SCORES]
ZERO_SHOT = [{"labels": [one["label"] for one in own], "scores": [one["score"] for one in own]} for own in RANKED]


def scores_of(given):
    teacher = FunctionTeacher(lambda texts: given)
    records = Data(TEXTS, ReadOptions(), labelled=False)
    with open_store(None, teacher, resume=False) as store:
        answers = Answers(teacher, store)
        answers.ask(lambda: records, "Asking")
        assert answers.exclusive
        return np.array([[answers.cats(record)[label] for label in LABELS] for record in records])


@pytest.mark.parametrize(
    "given", [RANKED, [own[:2] for own in RANKED], ZERO_SHOT, pd.DataFrame(SCORES, columns=LABELS, index=[7, 3, 5])]
)
def test_scores(given):
    assert np.allclose(scores_of(given), SCORES)


@pytest.mark.parametrize(
    "given",
    [
        [own[0] for own in RANKED],
        [own[:1] for own in RANKED],
        pd.DataFrame(own[0] for own in RANKED),
        pd.DataFrame({"label": LABELS}),
    ],
)
def test_one_label(given):
    assert np.array_equal(scores_of(given), np.eye(3))
    assert [row["label"] for row in spacy_han.label(TEXTS, teacher=lambda texts: given)] == LABELS
