"""Saving a pipeline, and loading it elsewhere."""

import pickle

import numpy as np
import pytest
import spacy
import torch
from helpers import (
    HAN,
    MODELS,
    add_classifier,
    build,
    scores,
    texts_for,
    train,
    weights_of,
)

from spacy_han.errors import HanError


def test_an_untrained_model_says_so(tmp_path):
    nlp = spacy.blank("en")
    add_classifier(nlp, HAN).add_label("pos")
    nlp.to_disk(tmp_path)
    with pytest.raises(HanError, match="untrained"):
        spacy.load(tmp_path)("a film")


def test_saving_pickling_and_sourcing(nlp, tmp_path):
    nlp.to_disk(tmp_path)
    sourced = spacy.blank(nlp.lang)
    sourced.add_pipe("textcat", source=spacy.load(tmp_path))
    rebuilt = spacy.util.load_model_from_config(nlp.config).from_bytes(nlp.to_bytes())
    text = texts_for(nlp)[0]
    for other in sourced, rebuilt, pickle.loads(pickle.dumps(nlp)):
        assert other(text).cats == nlp(text).cats
    before = weights_of(sourced)
    train(sourced, steps=2, initialize=False)
    assert not torch.equal(before["network.output.weight"], weights_of(sourced)["network.output.weight"])


def test_switches_come_from_the_config_and_sizes_must_match(trained, tmp_path):
    trained("han").to_disk(tmp_path)
    silent = spacy.load(tmp_path, config={"components.textcat.model.attention_key": None})
    assert list(silent("a film").user_data) == ["spacy_han.attention.decision"]
    with pytest.raises(HanError, match="do not fit"):
        spacy.load(tmp_path, config={"components.textcat.model.word_hidden": 9})


@pytest.mark.gpu
@pytest.mark.parametrize("choice", ["auto", "triton"])
@pytest.mark.parametrize("multi", [False, True])
@pytest.mark.parametrize("name", list(MODELS))
def test_a_model_moves_between_gpu_and_cpu(name, multi, choice, trained, tmp_path, monkeypatch, request):
    from spacy_han import explain

    monkeypatch.setenv("SPACY_HAN_KERNELS", choice)
    trained(name, multi=multi).to_disk(tmp_path / "cpu")
    request.addfinalizer(spacy.require_cpu)
    spacy.require_gpu()
    build(name, multi).to_disk(tmp_path / "gpu")
    for folder in tmp_path.iterdir():
        results = []
        for choose in spacy.require_gpu, spacy.require_cpu:
            choose()
            nlp = spacy.load(folder)
            doc = nlp(texts_for(nlp)[0])
            assert all(type(value) in (int, bytes, str) for value in doc.user_data["spacy_han.attention"].values())
            results.append([*scores(doc), *doc._.attention, *explain(nlp, doc.text, "pos").token_scores / 10])
        np.testing.assert_allclose(*results, atol=1e-3)
