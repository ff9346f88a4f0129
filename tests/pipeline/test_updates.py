"""Gradients, noise and optimiser steps."""

import gc
import pickle
import random
import weakref

import numpy as np
import pytest
import spacy
import torch
from helpers import (
    NGRAMS,
    SAMPLES,
    accuracy,
    build,
    han,
    make_examples,
    make_rows,
    make_text,
    module_of,
    train,
    weights_of,
)
from spacy.training import Example
from thinc.api import SGD, Adam, RAdam

from spacy_han.errors import HanError
from spacy_han.nn.embeddings import SparseTable
from spacy_han.nn.mode import Mode
from spacy_han.pipeline import updates
from spacy_han.pipeline.reader import DocBinCorpus
from spacy_han.text.feature_cache import get_cache


@pytest.mark.parametrize("name", ["han", "han-cnn", "flat"])
def test_an_empty_doc_gives_no_gradient(name):
    results = []
    for extra in [], [("", ["pos"])]:
        nlp = build(name, steps=0)
        nlp.update(make_examples(nlp, extra + make_rows(nlp.lang, 4)), sgd=SGD(0.1))
        results.append(weights_of(nlp))
    torch.testing.assert_close(*results, atol=1e-6, rtol=0)


def test_the_gradient_is_cross_entropy_on_the_logits():
    nlp = build("flat-words", steps=0)
    module_of(nlp).network.output.bias.data = torch.tensor([-30.0, 30.0])  # A confident mistake.
    nlp.get_pipe("textcat").update(make_examples(nlp, [("superb", ["pos"])]))
    assert module_of(nlp).network.output.bias.grad.tolist() == pytest.approx([-1, 1], abs=1e-4)


def test_a_missing_label_gets_no_gradient_in_either_branch():
    nlp = build(multi=True, steps=0)
    nlp.get_pipe("textcat_multilabel").update([Example.from_dict(nlp.make_doc("a film"), {"cats": {"pos": 1}})])
    for layer in module_of(nlp).network.output, module_of(nlp).ngrams:
        assert layer.bias.grad[0] != 0 and layer.bias.grad[1] == 0


@pytest.mark.parametrize("name", ["han", "flat"])
@pytest.mark.parametrize("make_optimizer", [Adam, RAdam, SGD])
def test_adding_a_label_to_a_trained_model(name, make_optimizer, tmp_path):
    nlp, optimizer, rng = build(name), make_optimizer(0.02), random.Random(0)
    old = make_examples(nlp, make_rows(nlp.lang, 16))
    nlp.update(old, sgd=optimizer)
    nlp.get_pipe("textcat").add_label("new")
    assert accuracy(nlp) > 0.9
    new = [Example.from_dict(nlp.make_doc(make_text(rng, nlp.lang, ["新"])), {"cats": {"new": 1}}) for _ in range(8)]
    for _ in range(40):
        nlp.update(old + new, sgd=optimizer)
    with nlp.use_params(optimizer.averages):
        nlp.to_disk(tmp_path)
    assert spacy.load(tmp_path)(new[0].text).cats["new"] > 0.5


@pytest.mark.parametrize("name", ["han", "flat"])
def test_dropout_follows_training_unless_the_model_sets_it(name):
    def is_noisy(drop, **settings):
        nlp = build(name, steps=0, **settings)
        examples = make_examples(nlp, make_rows(nlp.lang, 4))
        return len({nlp.update(examples, drop=drop, sgd=False)["textcat"] for _ in range(2)}) == 2

    assert is_noisy(0.5) and is_noisy(0.0, dropout=0.5)
    assert not is_noisy(0.0) and not is_noisy(0.5, dropout=0.0)


def test_averages_are_used_and_then_put_back():
    nlp, optimizer, text = build(steps=0), Adam(0.05, use_averages=True), "a superb film"
    start = nlp(text).cats
    for _ in range(20):
        nlp.update(make_examples(nlp, make_rows("en", 8)), sgd=optimizer)
    latest, weights = nlp(text).cats, weights_of(nlp)
    with nlp.use_params(optimizer.averages):
        averaged = nlp(text).cats
        assert pickle.loads(pickle.dumps(nlp))(text).cats == averaged  # So no stale projection was used.
        assert not torch.equal(weights_of(nlp)["embedding.words.weight"], weights["embedding.words.weight"])
    assert start != latest != averaged and nlp(text).cats == latest


def test_ngram_dropout_leaves_rows_out_of_a_step_unless_dropout_is_off():
    def rows_changed(drop):
        nlp = build(steps=0, ngrams=NGRAMS | {"ngram_dropout": 0.5})
        nlp.update(make_examples(nlp, [(" ".join(f"w{i}" for i in range(101)), ["pos"])]), drop=drop)
        return module_of(nlp).ngrams.table.weight.any(1).sum().item()

    assert rows_changed(0.0) > 290 and 110 < rows_changed(0.1) < 190


def test_the_fused_optimiser_takes_thincs_steps():
    nlp, ours, thincs = build("flat-words", steps=0), Adam(0.01, grad_clip=0.05), Adam(0.01, grad_clip=0.05)
    pipe, parameter = nlp.get_pipe("textcat"), module_of(nlp).network.output.bias
    expected = parameter.detach().numpy().copy()
    for seed in range(5):
        pipe.update(make_examples(nlp, make_rows("en", 3, seed=seed)))
        expected, _ = thincs((0, "bias"), expected, parameter.grad.numpy().copy())
        pipe.finish_update(ours)
    np.testing.assert_allclose(parameter.detach().numpy(), expected, atol=1e-5)


def test_a_step_touches_only_the_rows_that_it_read():
    nlp = build(steps=2)
    before = weights_of(nlp)
    nlp.update(make_examples(nlp, [("one two three", ["pos"])]))
    for name, rows in ("embedding.words.weight", 3), ("ngrams.table.weight", 6):
        assert (weights_of(nlp)[name] != before[name]).any(1).sum() == rows


@pytest.mark.parametrize("multi", [False, True])
def test_class_weights_lift_a_rare_label(multi):
    def rare_score(weighted):
        nlp = build(multi=multi, steps=0, class_weights=weighted)
        for _ in range(60):
            nlp.update(make_examples(nlp, [("a film", ["neg"])] * 9 + [("a film", ["pos"])]), sgd=Adam(0.003))
        return nlp("a film").cats["pos"]

    assert rare_score(True) > rare_score(False) + 0.05


def test_features_are_computed_once_a_text_and_go_with_the_corpus(tmp_path, monkeypatch):
    han("convert", SAMPLES / "reviews-zh.csv", tmp_path, "--lang", "zh")
    nlp, computed = build("flat", steps=0), []
    examples, read = list(DocBinCorpus(tmp_path / "train.spacy")(nlp))[:6], module_of(nlp).branches[0].read
    for example in examples:
        example.reference.cats = {"pos": 1, "neg": 0}
    monkeypatch.setattr(
        module_of(nlp).branches[0], "read", lambda own: computed.append(len(own.documents)) or read(own)
    )
    losses = [nlp.update(batch, sgd=False)["textcat"] for batch in (examples[:4], examples, examples[3::-1])]
    assert computed == [4, 2] and losses[0] == pytest.approx(losses[2])
    notes = weakref.ref(get_cache(examples[0].predicted))
    assert examples[0].predicted.to_bytes() and notes().features
    del examples, example
    gc.collect()
    assert notes() is None


@pytest.mark.parametrize(("name", "text"), [("han", "a superb film"), ("flat", "这家酒店好")])
def test_the_cached_projection_follows_loaded_and_updated_weights(name, text):
    first, second = build(name), build(name, steps=0)
    expected = first(text).cats
    assert second(text).cats != expected
    module_of(second).load_state_dict(weights_of(first))
    assert second(text).cats == expected
    second.update(make_examples(second, make_rows(second.lang, 8)))
    assert second(text).cats == pickle.loads(pickle.dumps(second))(text).cats != expected


def test_tables_take_row_wise_adagrad_steps():
    table, optimizer = SparseTable(3, 2, learn_rate_scale=5, damping=11), Adam(0.1)
    for gradient, expected in ([3, 4], [-3 / 12, -4 / 12]), ([8, 0], [-3 / 12 - 8 / 20, -4 / 12]):
        table(np.array([1]), Mode(learn=True)).backward(torch.tensor([gradient], dtype=torch.float32))
        updates.step(table, optimizer, 0)  # A step is 0.5 * gradient / sqrt(11 + the sum of squares).
        torch.testing.assert_close(table.weight.data, torch.tensor([[0, 0], expected, [0, 0]]))


def test_a_non_finite_loss_stops_with_advice():
    nlp = build(steps=0)
    module_of(nlp).network.word_encoder.ahead.weight_hh_l0.data[0, 0] = np.nan
    with pytest.raises(HanError, match="learn_rate"):
        nlp.update(make_examples(nlp, make_rows("en", 2)))


def test_the_same_seed_gives_the_same_model():
    first, second = (weights_of(train(build(steps=0), steps=5, drop=0.3)) for _ in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_rehearsing_pulls_toward_the_earlier_model():
    nlp = build("han")
    optimizer, examples = nlp.resume_training(), make_examples(nlp, make_rows("en", 16))
    module_of(nlp).network.output.bias.data[0] += 20
    optimizer.learn_rate = 0.1
    losses = [nlp.rehearse(examples, sgd=optimizer, losses={})["textcat"] for _ in range(20)]
    assert losses[-1] < losses[0] / 2


def test_a_tok2vec_layer_is_where_pretraining_looks_for_it():
    model = build("han-cnn", steps=0).get_pipe("textcat").model
    assert model.get_ref("tok2vec") is model.layers[0]
