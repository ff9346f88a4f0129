"""Headlines, and the phrases that they give as reasons."""

import numpy as np
import pytest
import spacy
from hypothesis import given
from hypothesis import strategies as st

from spacy_han.report.phrases import ReadableWords
from spacy_han.report.reasons import LabelEvidence, View, headline, shades

ENGLISH, CHINESE = spacy.blank("en"), spacy.blank("zh")


def phrases(nlp, text, **scores):
    doc = nlp(text)
    values = np.array([scores.get(token.text.strip("'"), 0.0) for token in doc])
    return [phrase.span.text for phrase in ReadableWords(doc).phrases(values)]


@pytest.mark.parametrize(
    "text, scores, expected",
    [
        ("He said it on Twitter today", {"on": 1}, ["on Twitter"]),
        ("It is Trump's plan", {"s": 1}, ["Trump's"]),
        ("It was not good, on the whole.", {"not": 1, "on": 0.9}, ["not good"]),
        ("A well-known film", {"known": 1}, ["well-known"]),
        ("A fine film", {"fine": 0.004}, []),
        ("Slow, dull, long, dull", {"Slow": 1, "dull": 0.7}, ["dull", "Slow"]),
        ("Thanks 😡", {"😡": 1}, ["😡"]),
    ],
)
def test_a_reason_is_a_phrase_that_a_person_would_know(text, scores, expected):
    assert phrases(ENGLISH, text, **scores) == expected


@given(st.lists(st.floats(-1, 1), min_size=13, max_size=13))
def test_a_chinese_word_is_never_cut(scores):
    for phrase in ReadableWords(CHINESE("洗发水的味道很好，效果一般")).phrases(np.array(scores)):
        assert not {phrase.span.start, phrase.span.end} & {1, 2, 5, 10, 12} and phrase.score >= 0.01


def view(scores, baseline, label="calm", **more):
    doc = ENGLISH("Furious, sunny")
    logit = baseline + sum(scores)
    probability = 1 / (1 + np.exp(-logit))
    cats = {label: probability, "calm" if label == "angry" else "angry": 1 - probability}
    evidence = {label: LabelEvidence(np.array(scores), baseline, logit)}
    return View(doc, [doc[:]], cats, np.ones(3) / 3, evidence, [max(cats, key=cats.get)], True, **more)


def test_the_headline_follows_what_decided():
    assert headline(view([-0.5, 0, 2], 0)) == "This is calm (82% sure), because of “sunny”, despite “Furious”."
    default = "Little here speaks for angry, and calm is the default."
    assert headline(view([-1, 0, 0.3], 2)) == f"This is calm (79% sure). {default} Against that: “Furious”."
    assert default in headline(view([1, 0, -0.3], -2, "angry"))
    abstention = headline(view([0, 0, 0.3], 0, abstains=True))
    assert abstention.startswith("The model abstains") and "This is" not in abstention


def test_one_strong_word_does_not_pale_a_long_text():
    assert np.median(shades(np.append(np.linspace(0, 1, 500), 100))) > 0.4


def test_the_headline_is_one_plain_sentence():
    doc = ENGLISH("Very late parcel, but a refund.")
    scores = np.array([0.5, 1, 0.9, 2, 0, 0.01, -0.6, 0])

    def about(label, sign):
        evidence = {label: LabelEvidence(sign * scores, 0.0, sign * scores.sum())}
        return headline(View(doc, [doc[:]], {"a": 0.9, "b": 0.1}, np.zeros(8), evidence, ["a"], True))

    assert about("a", 1) == "This is a (90% sure), because of “Very late parcel”, despite “refund”."
    assert about("b", -1).startswith("This is only 10% likely to be b, because of “Very")


def test_strong_sentences_that_cancel_are_not_called_little_evidence():
    doc = ENGLISH("Sunny. Furious.")
    evidence = {"calm": LabelEvidence(np.array([5, 0, -5.1, 0]), 0.3, 0.2)}
    torn = View(doc, [doc[:2], doc[2:]], {"calm": 0.55, "angry": 0.45}, np.zeros(4), evidence, ["calm"], True)
    assert headline(torn).endswith("both ways, and calm is the default. For it: “Sunny”. Against it: “Furious”.")
