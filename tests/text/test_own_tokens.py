"""The classifier's own tokens, and how they meet the Doc's."""

from itertools import product

import numpy as np
import pytest
import spacy
from hypothesis import given
from hypothesis import strategies as st
from spacy.tokens import Doc

import spacy_han
from spacy_han._util.ragged import Segments
from spacy_han.text.own_tokens import OwnTokens
from spacy_han.text.sentences import sentence_lengths


@pytest.mark.parametrize(
    "text, expected",
    [
        ("Don't pay $6.5! See example.com.", "Don ' t pay $ 6 . 5 ! | See example . com ."),
        ('"Fine." (Really?) Yes<br /><br />No\nmore\r\n\r\nEnd', '" Fine . " | ( Really ? ) | Yes | No more | End'),
        ("房间很好。WiFi不行！", "房 间 很 好 。 | WiFi 不 行 !"),
        ("हिन्दी अच्छी है। 한국어 좋다", "हिन्दी अच्छी है । | 한국어 좋다"),
        ("ที่นี่ดี ❤️ok", "ที่ นี่ ดี ❤ ok"),
    ],
)
def test_tokens_and_sentences(text, expected):
    tokens = OwnTokens.of_texts([text])
    assert (
        " | ".join(map(" ".join, Segments(sentence_lengths(tokens, "auto").values).split(tokens.texts()))) == expected
    )


def test_keys_ignore_case_and_tell_words_apart():
    assert len(set(OwnTokens.keys_of(["ΟΔΟΣ", "οδος"]))) == 1 and OwnTokens.keys_of(["don't"]) == [None]
    words = list(map("".join, product("abcdefghijklmnopqrst", repeat=4)))
    assert len(set(OwnTokens.keys_of(words))) == len(words)


@given(st.text(min_size=1))
def test_scores_do_not_depend_on_the_docs_tokens(trained, text):
    nlp, text = trained("han", own_tokens=True), f"superb {text}. A night"
    usual, by_letter = nlp(text), nlp(Doc(nlp.vocab, words=list(text), spaces=[False] * len(text)))
    assert usual.cats == by_letter.cats
    assert len(by_letter._.attention) == len(text) and by_letter._.attention.sum() == pytest.approx(1, abs=1e-5)


def test_attention_and_evidence_follow_the_docs_tokens_and_sentences(tickets):
    nlp = spacy.load(tickets / "model-best")
    doc = nlp(Doc(nlp.vocab, words=["The", "parcel's", "late", "Mr.", "\n\n", "X"], sent_starts=[1, 0, 1, 0, 1, 1]))
    assert [span.text for span in doc._.attention_sents] == [span.text for span in doc.sents]
    np.testing.assert_allclose([span._.attention for span in doc.sents], doc._.sentence_attention, atol=1e-6)
    found = spacy_han.explain(nlp, doc, method="integrated")
    assert len(found.token_scores) == 6 and found.token_scores[4] == 0
    assert found.token_scores.sum() == pytest.approx(found.logit - found.baseline_logit, rel=0.02)
