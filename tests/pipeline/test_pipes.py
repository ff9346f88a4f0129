"""Both classifiers in spaCy's stock pipes, from plain Python."""

import subprocess
import sys
from importlib.metadata import distribution

import numpy as np
import pytest
import spacy
from helpers import HAN, accuracy, add_classifier, build, make_examples, scores, texts_for, train
from spacy.tokens import Doc

from spacy_han.errors import HanError
from spacy_han.pipeline.components import find_classifier

ODD_TEXTS = ["", " ", "\n\n", "x", "zzz qqq", "😋", "好", "\x00", "!!!", "superb 好。" * 150]


@pytest.mark.parametrize("entry", distribution("spacy-han").entry_points, ids=lambda entry: entry.name)
def test_every_entry_point_loads(entry):
    assert callable(entry.load())


@pytest.mark.slow
def test_entry_points_that_every_spacy_process_loads_are_light():
    code = "import spacy_han.cli, spacy_han.sentencizer, sys; print({'numba', 'pypinyin'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("name, lang", [("spacy-han.HAN.v1", "en"), ("spacy-han.BiLSTMAttention.v1", "zh")])
def test_the_name_alone_is_enough(name, lang):
    nlp = spacy.blank(lang)
    nlp.add_pipe("textcat", config={"model": {"@architectures": name}})
    assert accuracy(train(nlp, steps=40)) > 0.9


def test_learns(nlp):
    assert accuracy(nlp) > 0.9


@pytest.mark.parametrize("name", ["han", "flat"])
def test_learns_multi_label(name, trained):
    # Chance is 0.25. With so few rows, the first weights matter, and PyTorch's releases draw different ones.
    assert accuracy(trained(name, multi=True, steps=150), multi=True) > 0.75


def test_learns_words_that_initialisation_did_not_see():
    nlp = spacy.blank("en")
    pipe = add_classifier(nlp, HAN)
    pipe.add_label("pos"), pipe.add_label("neg")
    nlp.initialize()
    assert accuracy(train(nlp, initialize=False)) > 0.9


def test_scores_do_not_depend_on_the_batch(nlp):
    texts = texts_for(nlp, 40) + ODD_TEXTS
    for text, together in zip(texts, nlp.pipe(texts), strict=True):
        alone = nlp(text)
        assert np.isfinite(scores(alone)).all() and scores(alone).sum() == pytest.approx(min(1, len(text)), abs=1e-5)
        np.testing.assert_allclose(scores(together), scores(alone), atol=1e-5)
        np.testing.assert_allclose(together._.attention, alone._.attention, atol=1e-5)


def test_fused_and_plain_pytorch_agree(nlp, monkeypatch):
    fused = [scores(doc) for doc in nlp.pipe(texts_for(nlp))]
    monkeypatch.setenv("SPACY_HAN_KERNELS", "torch")
    np.testing.assert_allclose([scores(doc) for doc in nlp.pipe(texts_for(nlp))], fused, atol=1e-5)


@pytest.mark.parametrize("labels", [["pos", "neg"], []])
def test_an_exclusive_model_refuses_other_truths(labels):
    nlp = spacy.blank("en")
    nlp.add_pipe("textcat_multilabel", config={"model": HAN})
    train(nlp, steps=0)
    with pytest.raises(HanError, match="exclusive_classes"):
        nlp.update(make_examples(nlp, [("a film", labels)]))
    with pytest.raises(HanError, match="exclusive_classes = false"):
        find_classifier(nlp)


@pytest.mark.parametrize("setting", [{"cell": "rnn"}, {"word_hidden": 0}, {"dropout": 1.0}, {"sentences": "all"}])
def test_a_wrong_setting_is_named(setting):
    with pytest.raises(HanError, match=next(iter(setting))):
        add_classifier(spacy.blank("en"), HAN | setting)


def test_the_end_of_a_long_text_is_read(trained):
    nlp, filler = trained("han"), "the film was on a long night " * 3000
    docs = [nlp(filler + clue) for clue in ("superb", "awful")]
    assert docs[0].cats["pos"] > docs[1].cats["pos"]
    assert max(map(len, docs[0]._.attention_sents)) <= 200 and docs[0]._.attention_sents[-1].end == len(docs[0])


def test_sentence_sources(trained):
    def spans(nlp, starts):
        doc = Doc(nlp.vocab, words=["a", "b", ".", "c"], sent_starts=starts)
        return [len(span) for span in nlp(doc)._.attention_sents]

    given, rule = [True, True, False, False], build(steps=0, sentences="rule")
    assert spans(trained("han"), given) == [1, 3] and spans(trained("han"), None) == spans(rule, given) == [3, 1]
    strict = build(steps=0, sentences="doc")
    assert spans(strict, given) == [1, 3]
    with pytest.raises(HanError, match="no sentence boundaries"):
        spans(strict, None)
