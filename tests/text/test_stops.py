"""The marks that end no sentence, in a Doc, in a model's own tokens and in its graph."""

import pytest
import spacy
from helpers import ROOT

from spacy_han.text.own_tokens import FirstRuleOwnTokens, OwnTokens

CASES = [
    ["<!-- Describe the bug --> It fails.", "Why?"],
    ["See this.", "![Image](a.png) shows it."],
    ["It fails if a != b or c!=d holds."],
    ["<!DOCTYPE html> is missing."],
    ["Bring fruit (apples, pears, etc.) to the party.", "Thanks!"],
    ["We need pens, etc. for school.", "Paper, etc.", "Then we go."],
    ["Lt. Dan met Dr. Lee in the U.S. Senate.", "They spoke."],
    ['"Why?" he asked.', "Nobody knew!", "Great!"],
    ["it ends here .", "so does this ."],
]


def own_sentences(text, kind=OwnTokens):
    tokens = kind.of_texts([text])
    starts = tokens.bounds[tokens.given_starts == 1, 0].tolist()
    return [text[start:end].strip() for start, end in zip(starts, [*starts[1:], None])]


@pytest.mark.parametrize("sentences", CASES)
def test_sentences(sentences):
    nlp = spacy.blank("en")
    nlp.add_pipe("han_sentencizer")
    text = " ".join(sentences)
    assert [span.text for span in nlp(text).sents] == own_sentences(text) == sentences


def test_a_saved_model_keeps_its_rule():
    text = "Lt. Dan says a != b."
    assert own_sentences(text, FirstRuleOwnTokens) == ["Lt.", "Dan says a !", "= b."]
    nlp = spacy.load(ROOT / "tests" / "fixtures" / "v4" / "columns")
    assert len(list(nlp(text).sents)) == len(nlp(text)._.attention_sents) == 3
