"""A pipeline's own vectors, and listeners."""

import numpy as np
import pytest
import spacy
from helpers import (
    CNN,
    HAN,
    WORDS,
    accuracy,
    add_classifier,
    build,
    features_of,
    make_examples,
    module_of,
    train,
)

from spacy_han.errors import HanError


def with_vectors(data, **embed):
    nlp = spacy.blank("en")
    for word, vector in zip(["Superb", "awful"], np.array(data, dtype="f"), strict=True):
        nlp.vocab.set_vector(word, vector)
    add_classifier(nlp, HAN | {"embed": WORDS | {"width": None} | embed})
    return nlp


@pytest.mark.parametrize("frozen", [False, True])
def test_the_pipelines_vectors_are_tuned_or_frozen(frozen):
    nlp = train(with_vectors([[1, 2, 3], [-3, 2, 1]], frozen=frozen), steps=5)
    row = features_of(nlp, "SUPERB")["ids"].values[0]
    vector = module_of(nlp).embedding.words.weight[row].tolist()
    assert (vector == [1, 2, 3]) == frozen and vector == pytest.approx([1, 2, 3], abs=0.99)


@pytest.mark.parametrize(
    "data, embed, message",
    [([[1, 2], [3, 4]], {"width": 5}, "2 wide"), ([[1, np.nan], [3, 4]], {}, "NaN"), ([[0, 0], [0, 0]], {}, "zero")],
)
def test_unusable_vectors(data, embed, message):
    with pytest.raises(HanError, match=message):
        train(with_vectors(data, **embed))


def test_freezing_needs_vectors():
    with pytest.raises(HanError, match="no vectors"):
        build(embed=WORDS | {"frozen": True})


def test_a_listener_trains_its_component_and_a_disabled_one_is_an_error():
    nlp = spacy.blank("en")
    nlp.add_pipe("tok2vec", config={"model": CNN})
    add_classifier(nlp, HAN | {"embed": {"@architectures": "spacy.Tok2VecListener.v1", "width": 12}})
    before = train(nlp, steps=0).get_pipe("tok2vec")(nlp.make_doc("a film")).tensor
    assert accuracy(train(nlp)) > 0.9 and not np.allclose(before, nlp("a film").tensor)
    assert nlp.update(make_examples(nlp, [("", ["pos"]), ("awful", ["neg"])]))["textcat"] > 0
    with pytest.raises(HanError, match="tok2vec component"):
        nlp("a film", disable=["tok2vec"])
