"""Counting and weighing n-grams."""

from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from tokenized import OURS

from spacy_han._util.hashing import Lookup
from spacy_han.text.ngrams import Counted, Weighting, choose_ngrams, ngram_keys, ngram_scales, tfidf, weigh_ngrams
from spacy_han.text.own_tokens import OwnTokens
from spacy_han.text.tokens import Tokens


@given(st.sets(st.integers(0, 2**64 - 1), max_size=50), st.lists(st.integers(0, 2**64 - 1), max_size=5))
def test_lookup(keys, others):
    lookup = Lookup(np.array(list(keys), dtype=np.uint64), spare=3)
    assert lookup(lookup.keys).tolist() == list(range(3, 3 + len(keys)))
    assert all(0 <= row < 3 for row in lookup(np.array([k for k in others if k not in keys], dtype=np.uint64)))


def test_ngram_weights_and_their_bound():
    tokens = Tokens.of([OURS["en"](text) for text in ("a b\na b c", "c d", " ")])
    counted, targets = Counted([tokens], "word", 2), np.array([[1, 0], [0, 1], [0, 1]], dtype="f")
    assert len(choose_ngrams([counted], most=3)) == 3
    keys = choose_ngrams([counted], most=100)
    assert len(keys) == len(["a", "b", "c", "d", " ", "a b", "b a", "b c", "c d"])
    scales = ngram_scales(keys, [counted.matrix(Lookup(keys, 1))], targets, Weighting(0.75, 0.6, 0.7))
    found, (_, documents) = ngram_keys(tokens, "word", 2)
    rows = Lookup(keys, 1).small_rows(found)
    rows, values = (documents.split(array)[0].ravel() for array in (rows, weigh_ngrams(rows, scales, documents, 1.0)))
    expected = np.zeros(len(scales))
    for row, count in Counter(rows.tolist()).items():
        expected[row] = (1 + np.log(count)) * scales[row]
    np.testing.assert_allclose(np.bincount(rows, values, len(scales)), expected / np.linalg.norm(expected), atol=1e-6)


def test_tfidf_has_one_entry_for_all_of_a_texts_unknown_ngrams():
    vectors = tfidf([OwnTokens.of_texts(["a b c d e f g", "a h i j k l m"])], 1)
    assert vectors.nnz <= 4 and np.allclose((vectors @ vectors.T).diagonal(), 1)
