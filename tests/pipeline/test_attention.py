import json
import pickle

import numpy as np
import pytest
import spacy
from helpers import FLAT, HAN, WORDS, add_classifier, build, make_rows, train
from spacy.tokens import Doc, DocBin

from spacy_han import get_attention
from spacy_han.errors import HanError
from spacy_han.pipeline.extensions import register_extensions

TEXT = "The film was superb. It ran on a long night. My friend slept."


def test_the_levels_fit_together(nlp):
    doc = nlp(" ".join(text for text, _ in make_rows(nlp.lang, 3)))
    weights, sentences = doc._.attention, doc._.attention_sents
    assert weights.dtype == np.float32 and weights.shape == (len(doc),) and weights.sum() == pytest.approx(1, abs=1e-5)
    assert [token for sentence in sentences for token in sentence] == list(doc)
    assert (len(sentences) == 1) == ("BiLSTM" in nlp.config["components"]["textcat"]["model"]["@architectures"])
    np.testing.assert_allclose([token._.attention for token in doc], weights, atol=1e-7)
    np.testing.assert_allclose([span._.attention for span in sentences], doc._.sentence_attention, atol=1e-6)
    np.testing.assert_allclose([doc._.word_attention[s.start : s.end].sum() for s in sentences], 1, atol=1e-5)


def test_attention_finds_the_clue(trained):
    doc = trained("han")("the film was superb on a night.")
    assert doc[int(doc._.attention.argmax())].text == "superb"


def test_attention_survives_saving(trained):
    doc, vocab = trained("han")(TEXT), spacy.blank("en").vocab
    docbin = DocBin(store_user_data=True).from_bytes(DocBin(docs=[doc], store_user_data=True).to_bytes())
    for copy in (Doc(vocab).from_bytes(doc.to_bytes()), pickle.loads(pickle.dumps(doc)), *docbin.get_docs(vocab)):
        np.testing.assert_array_equal(copy._.attention, doc._.attention)
        assert [span.text for span in copy._.attention_sents] == [span.text for span in doc._.attention_sents]


@pytest.mark.parametrize("same_length", [False, True])
def test_retokenising_gives_an_error(same_length, trained):
    doc = trained("han")(TEXT)
    with doc.retokenize() as retokenizer:
        retokenizer.merge(doc[0:2])
    if same_length:
        with doc.retokenize() as retokenizer:
            retokenizer.split(doc[2], ["sup", "erb"], heads=[(doc[2], 0)] * 2)
    for owner in doc, doc[0], doc[1], doc[1:3]:
        with pytest.raises(HanError, match="tokens have changed"):
            owner._.attention  # noqa: B018
    assert len(trained("han")(doc)._.attention) == len(doc)


def test_no_attention():
    doc = build(steps=0, attention_key=None)(TEXT)
    assert list(doc.user_data) == ["spacy_han.attention.decision"] and doc._.decision in doc.cats
    assert doc._.attention is None and doc[0]._.attention is None
    assert Doc(doc.vocab)._.attention.shape == (0,) and Doc(doc.vocab)._.attention_sents == []


def test_two_classifiers_keep_their_own_attention():
    nlp = spacy.blank("en")
    add_classifier(nlp, HAN)
    add_classifier(nlp, FLAT | {"embed": WORDS, "attention_key": "flat"}, multi=True)
    doc = train(nlp, steps=2)(TEXT)
    np.testing.assert_array_equal(get_attention(doc), nlp(TEXT, disable=["textcat_multilabel"])._.attention)
    assert [len(get_attention(doc, key, level="spans")) for key in ("attention", "flat")] == [3, 1]


def test_another_packages_extension_is_kept(request):
    request.addfinalizer(lambda: (Doc.remove_extension("attention"), register_extensions()))
    Doc.set_extension("attention", default="theirs", force=True)
    doc = build(steps=0)(TEXT)
    assert doc._.attention == "theirs" and len(get_attention(doc)) == len(doc)


def test_a_newer_format_is_refused(trained):
    doc = trained("han")(TEXT)
    doc.user_data["spacy_han.attention"]["format"] += 1
    with pytest.raises(HanError, match="newer"):
        get_attention(doc)


def test_attention_and_decisions_as_json(trained):
    nlp, names = trained("han"), ["attention_json", "decision", "confidence"]
    doc = nlp("A superb film. The long night.")
    exported = json.loads(json.dumps(doc.to_json(underscore=names)))["_"]
    assert exported["attention_json"]["tokens"] == doc._.attention.tolist() and exported["decision"] == "pos"
    assert [doc.text[one["start"] : one["end"]] for one in exported["attention_json"]["sentences"]] == [
        *("A superb film.", "The long night.")
    ]
    assert nlp("").to_json(underscore=names)["_"]["attention_json"] == {"tokens": [], "sentences": []}
    assert nlp.make_doc("Not read.")._.attention_json is None
