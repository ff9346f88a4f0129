"""Prediction on a CPU, which uses no tensors."""

import pickle

import numpy as np
import pytest
import spacy
import torch
from helpers import build, module_of, scores, texts_for
from spacy.tokens import DocBin
from torch.overrides import TorchFunctionMode

import spacy_han
from spacy_han.exporting.session import open_session, run_session
from spacy_han.nn import prediction


def test_it_gives_what_pytorch_does(nlp, monkeypatch):
    texts = texts_for(nlp, 40)
    monkeypatch.setattr(prediction, "WORDS_AT_ONCE", 30)
    found = list(nlp.pipe(texts))
    monkeypatch.setenv("SPACY_HAN_KERNELS", "torch")
    for own, expected in zip(found, nlp.pipe(texts)):
        np.testing.assert_allclose(
            [*scores(own), *own._.attention], [*scores(expected), *expected._.attention], atol=1e-5
        )


@pytest.mark.parametrize("name", ["han", "flat"])
def test_no_arithmetic_is_pytorchs(trained, name):
    calls = set()

    class Spy(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.add(function.__name__)
            return function(*args, **kwargs or {})

    nlp = trained(name)
    nlp("a")
    with Spy():
        nlp(texts_for(nlp)[0])
    assert calls <= {"__get__", "data_ptr", "numpy"}


def test_it_follows_a_change_of_weights():
    nlp = build(steps=2)
    before = scores(nlp("a superb film"))
    with torch.no_grad():
        module_of(nlp).branches[0].embedding.module.words.weight.mul_(-3)
    assert not np.allclose(before, scores(nlp("a superb film")), rtol=0, atol=1e-6)


def test_attention_that_was_never_read_survives_and_keeps_its_sentences(nlp):
    text = " ".join(texts_for(nlp, 3))
    expected = nlp(text)._.attention_json
    (stored,) = DocBin().from_bytes(DocBin(docs=[nlp(text)], store_user_data=True).to_bytes()).get_docs(nlp.vocab)
    edited = nlp(text)
    edited[1].is_sent_start = True
    assert "words" not in edited.user_data["spacy_han.attention"]
    for doc in stored, pickle.loads(pickle.dumps(nlp(text))), edited:
        assert doc._.attention_json == expected


@pytest.mark.parametrize("keywords", [{}, {"top": 1}, {"top_sentences": 1}])
def test_a_list_of_texts_gets_the_rows_that_a_table_does(tickets, keywords):
    texts = ["The parcel is late.", "", " \n", "Étée ＡＢ"]
    rows = [{"text": text} for text in texts]
    assert spacy_han.predict(tickets / "model-best", texts, **keywords) == spacy_han.predict(
        tickets / "model-best", rows, **keywords
    )


@pytest.mark.parametrize("key", ["mine", None])
def test_the_decision_is_on_the_doc_under_any_attention_key(key):
    doc = build(attention_key=key)("a superb film")
    assert doc._.decision == "pos" and doc._.confidence > 0.5 and doc._.attention is None


def test_a_text_of_spaces_gets_no_decision_anywhere(tickets, tmp_path):
    nlp, texts = spacy.load(tickets / "model-best"), [" \n ", "late"]
    spacy_han.export(nlp, tmp_path / "a.onnx")
    session = open_session(tmp_path / "a.onnx")
    assert [nlp(text)._.decision is not None for text in texts] == [False, True]
    assert [row["predicted"] is not None for row in spacy_han.predict(nlp, texts)] == [False, True]
    assert run_session(session, texts)["decided"].tolist() == [False, True]
    assert not run_session(session, texts[:1])["decided"].any()
