"""What `stock_pipe.py` assumes of spaCy."""

import numpy as np
import pytest
import spacy
import srsly
from helpers import FAST, make_rows
from spacy.cli.find_threshold import find_threshold
from spacy.cli.package import get_meta
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import Model

import spacy_han
from spacy_han.pipeline.stock_pipe import SoftLabel, calling_pipe, recover_targets


@pytest.fixture(params=["textcat", "textcat_multilabel"])
def pipe(request):
    pipe = spacy.blank("en").add_pipe(request.param, "mine")
    for label in "abc":
        pipe.add_label(label)
    return pipe


def example(pipe, cats):
    doc = Doc(pipe.vocab, words=["text"])
    doc.cats = cats
    return Example(doc, doc)


def test_a_pipe_refuses_a_plain_soft_label_but_takes_ours(pipe):
    with pytest.raises(ValueError, match="E851"):
        pipe._validate_categories([example(pipe, {"a": 0.7, "b": 0.3})])
    pipe._validate_categories([example(pipe, {"a": SoftLabel(0.7), "b": SoftLabel(0.3)})])


def test_a_pipes_gradient_gives_back_soft_and_unknown_targets(pipe):
    scores, exclusive = np.array([[0.2, 0.5, 0.3]], np.float32), not pipe.support_missing_values
    _, d_scores = pipe.get_loss([example(pipe, {"a": SoftLabel(0.7), "b": SoftLabel(0.3)})], scores)
    targets, known = recover_targets(scores, d_scores, exclusive)
    assert known.tolist() == [[1, 1, exclusive]] and (targets * known)[0] == pytest.approx([0.7, 0.3, 0], abs=1e-6)


def test_a_model_finds_the_pipe_that_calls_it(pipe):
    found = []
    pipe.model = Model(
        "spy", lambda model, docs, is_train: (found.append(calling_pipe(model)) or np.zeros((1, 3)), None)
    )
    pipe(Doc(pipe.vocab, words=["text"]))
    assert found == [pipe] and calling_pipe(pipe.model) is None


def test_a_pipeline_made_from_others_requires_no_minor_version(tiny_encoder, tmp_path):
    source = spacy_han.train(make_rows("en", 20), encoder=tiny_encoder, overrides=FAST)
    nlp = spacy.blank("en")
    nlp.add_pipe("textcat", source=source)
    nlp.to_disk(tmp_path)
    requirements = get_meta(tmp_path, srsly.read_json(tmp_path / "meta.json"))["requirements"]
    assert [one for one in requirements if "han" in one] == [
        f"spacy-han>={spacy_han.__version__}",
        "spacy-han[transformers]",
    ]


def test_find_threshold(tmp_path):
    spacy_han.train(make_rows("en", 200, multi=True), out=tmp_path, multi_label=True, overrides=FAST)
    name = "textcat_multilabel"
    best, _, scores = find_threshold(
        tmp_path / "model-best", tmp_path / "corpus" / "dev.spacy", name, "threshold", "cats_micro_f", n_trials=3
    )
    assert best == 0.5 and scores[0.5] > scores[0] > scores[1]
