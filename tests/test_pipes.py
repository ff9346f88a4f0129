"""Both classifiers in spaCy's stock pipes, from plain Python."""

import multiprocessing
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution

import numpy as np
import pytest
import spacy
import torch
from helpers import (
    CNN,
    HAN,
    MODELS,
    WORDS,
    accuracy,
    add_classifier,
    build,
    make_examples,
    make_rows,
    make_text,
    module_of,
    scores,
    train,
    weights_of,
)
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import SGD, Adam, RAdam

from spacy_han.bridge.pipes import find_classifier
from spacy_han.errors import HanError

ODD_TEXTS = ["", " ", "\n\n", "x", "zzz qqq", "😋", "好", "\x00", "!!!", "superb 好。" * 150]


def texts_for(nlp, count=12):
    return [text for text, _ in make_rows(nlp.lang, count, seed=2)]


@pytest.mark.parametrize("entry", distribution("spacy-han").entry_points, ids=lambda entry: entry.name)
def test_every_entry_point_loads(entry):
    assert callable(entry.load())


@pytest.mark.slow
def test_entry_points_that_every_spacy_process_loads_are_light():
    code = "import spacy_han.cli, spacy_han.sentencizer, sys; print({'numba', 'gensim', 'pypinyin'} & set(sys.modules))"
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
    assert accuracy(trained(name, multi=True, steps=150), multi=True) > 0.9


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


@pytest.mark.parametrize("labels", [["pos", "neg"], []])
def test_an_exclusive_model_refuses_other_truths(labels):
    nlp = spacy.blank("en")
    nlp.add_pipe("textcat_multilabel", config={"model": HAN})
    train(nlp, steps=0)
    with pytest.raises(HanError, match="exclusive_classes"):
        nlp.update(make_examples(nlp, [("a film", labels)]))
    with pytest.raises(HanError, match="exclusive_classes = false"):
        find_classifier(nlp)


def test_an_untrained_model_says_so(tmp_path):
    nlp = spacy.blank("en")
    add_classifier(nlp, HAN).add_label("pos")
    nlp.to_disk(tmp_path)
    with pytest.raises(HanError, match="untrained"):
        spacy.load(tmp_path)("a film")


@pytest.mark.parametrize("setting", [{"cell": "rnn"}, {"word_hidden": 0}, {"dropout": 1.0}, {"sentences": "all"}])
def test_a_wrong_setting_is_named(setting):
    with pytest.raises(HanError, match=next(iter(setting))):
        add_classifier(spacy.blank("en"), HAN | setting)


def test_the_end_of_a_long_text_is_read(trained):
    nlp, filler = trained("han"), "the film was on a long night " * 3000
    docs = [nlp(filler + clue) for clue in ("superb", "awful")]
    assert docs[0].cats["pos"] > docs[1].cats["pos"]
    assert max(map(len, docs[0]._.attention_sents)) <= 200 and docs[0]._.attention_sents[-1].end == len(docs[0])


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
    assert silent("a film").user_data == {}
    with pytest.raises(HanError, match="do not fit"):
        spacy.load(tmp_path, config={"components.textcat.model.word_hidden": 9})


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


def with_vectors(data, **embed):
    nlp = spacy.blank("en")
    for word, vector in zip(["Superb", "awful"], np.array(data, dtype="f"), strict=True):
        nlp.vocab.set_vector(word, vector)
    add_classifier(nlp, HAN | {"embed": WORDS | {"width": None} | embed})
    return nlp


@pytest.mark.parametrize("frozen", [False, True])
def test_the_pipelines_vectors_are_tuned_or_frozen(frozen):
    nlp = train(with_vectors([[1, 2, 3], [-3, 2, 1]], frozen=frozen), steps=5)
    row = find_classifier(nlp).shim.featurizer([nlp.make_doc("SUPERB")])["ids"].values[0]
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


def test_features_are_computed_once_a_text(monkeypatch):
    nlp = build("flat", steps=0)
    featurizer, computed = find_classifier(nlp).shim.featurizer, []
    compute = featurizer._compute
    monkeypatch.setattr(featurizer, "_compute", lambda docs: computed.extend(docs) or compute(docs))
    examples = make_examples(nlp, make_rows("zh", 6))
    losses = [nlp.update(batch, sgd=False)["textcat"] for batch in (examples[:4], examples, examples[3::-1])]
    assert len(computed) == 6 and losses[0] == pytest.approx(losses[2])


@pytest.mark.parametrize("name", ["han", "flat"])
def test_eight_threads_agree_with_one(name):
    nlp = build(name, dropout=0.5)
    texts = [text * 30 for text in texts_for(nlp, 64)]

    def predict(text):
        doc = nlp(text)
        return doc.cats, doc._.attention.tobytes()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(predict, texts)) == list(map(predict, texts))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_two_processes(method, tickets, monkeypatch):
    monkeypatch.setattr(spacy.language, "mp", multiprocessing.get_context(method))
    nlp, texts = spacy.load(tickets / "model-best"), [text * 50 for text, _ in make_rows("en", 12)]
    expected = list(nlp.pipe(texts))  # Starts PyTorch's threads before the fork.
    for doc, wanted in zip(nlp.pipe(texts, n_process=2, batch_size=3), expected, strict=True):
        np.testing.assert_allclose(scores(doc), scores(wanted), atol=1e-5)
        np.testing.assert_allclose(doc._.attention, wanted._.attention, atol=1e-5)


def test_a_non_finite_loss_stops_with_advice():
    nlp = build(steps=0)
    module_of(nlp).network.word_encoder.ahead.weight_hh_l0.data[0, 0] = np.nan
    with pytest.raises(HanError, match="learn_rate"):
        nlp.update(make_examples(nlp, make_rows("en", 2)))


def test_the_same_seed_gives_the_same_model():
    first, second = (weights_of(train(build(steps=0), steps=5, drop=0.3)) for _ in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)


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
            assert all(type(value) in (int, bytes) for value in doc.user_data["spacy_han.attention"].values())
            results.append([*scores(doc), *doc._.attention, *explain(nlp, doc.text, "pos").token_scores / 10])
        np.testing.assert_allclose(*results, atol=1e-3)
