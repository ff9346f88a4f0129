"""Every tensor is on the right device, as far as a stand-in for a GPU can tell."""

import pickle
from contextlib import contextmanager

import numpy as np
import pytest
import spacy
import torch
from helpers import FAST, FOLDED, MODELS, build, make_examples, make_rows, make_table, module_of, scores, texts_for
from pretend_cupy import install_cupy
from pretend_gpu import DEVICE, PretendGpu
from thinc.api import Adam

import spacy_han
from spacy_han.model.branches.encoder import encoder_of
from spacy_han.pipeline.schedule import choose_batch_size

pytestmark = pytest.mark.filterwarnings("ignore::spacy_han.errors.HanWarning")

EMBED = "components.textcat.model.embed"
BRIEF = {"training.max_steps": 4, "training.eval_frequency": 4}
TABLE = make_table()


@pytest.fixture
def on_device(monkeypatch):
    @contextmanager
    def on_device(is_selected=True):
        with monkeypatch.context() as patch, PretendGpu() as gpu:
            patch.setattr(torch.nn.RNNBase, "flatten_parameters", lambda self: None)  # That is for cuDNN.
            install_cupy(patch)
            if is_selected:
                spacy.require_gpu()
            try:
                yield gpu
            finally:
                spacy.require_cpu()

    return on_device


def assert_is_there(nlp):
    assert all(tensor.is_cuda for tensor in module_of(nlp).state_dict().values())


def test_the_stand_in_refuses_what_a_gpu_does(on_device):
    with on_device():
        there = torch.ones(2, device=DEVICE)
        assert (there[torch.tensor([0])] * torch.tensor(2)).is_cuda and there.cpu().numpy().sum() == 2
        with pytest.raises(RuntimeError, match="two devices"):
            there + torch.ones(2)
        with pytest.raises(TypeError, match="cpu"):
            there[1:].numpy()


@pytest.mark.parametrize("name", [name for name in MODELS if name != "han-cnn"])  # A thinc layer needs CuPy.
def test_each_network(name, on_device, tmp_path):
    with on_device():
        nlp = build(name, steps=2)
        assert_is_there(nlp)
        found = spacy_han.explain_many(nlp, texts_for(nlp, 3), "pos")
        cats = list(map(scores, nlp.pipe(texts_for(nlp))))
        nlp.to_disk(tmp_path)
    np.testing.assert_allclose(cats, list(map(scores, spacy.load(tmp_path).pipe(texts_for(nlp)))), atol=1e-5)
    for one, other in zip(found, spacy_han.explain_many(tmp_path, texts_for(nlp, 3), "pos")):
        np.testing.assert_allclose(one.token_scores, other.token_scores, atol=1e-4)


@pytest.mark.parametrize("kind", ["default", "encoder", "transformer"])
def test_a_table_from_training_to_export(kind, on_device, tiny_encoder, tmp_path):
    options = {
        "default": {"date_column": "day", "group_column": "shop", "overrides": FAST | BRIEF},
        "encoder": {"date_column": "day", "encoder": tiny_encoder, "overrides": FOLDED | BRIEF},
        "transformer": {
            "config": "han-trf",
            "date_column": "none",
            "overrides": {
                f"{EMBED}.name": str(tiny_encoder),
                f"{EMBED}.window": 16,
            }
            | BRIEF,
        },
    }[kind]
    with on_device():
        spacy_han.train(TABLE, out=tmp_path, feature_column="stars", weight_column="worth", precision=0.8, **options)
        more = [row | {"label": "other", "text": f"my friend {i}"} for i, row in enumerate(TABLE[:20])]
        nlp = spacy_han.train(more, from_=tmp_path / "model-best", out=tmp_path / "new", overrides=BRIEF)
        assert_is_there(nlp)
        found = spacy_han.predict(nlp, TABLE[:20], top=3)
        report = spacy_han.evaluate(nlp, TABLE[:20], by="shop", faithfulness=True).to_dict()
        if kind != "transformer":
            spacy_han.export(nlp, tmp_path / "model.onnx")
    for one, other in zip(found, spacy_han.predict(tmp_path / "new" / "model-best", TABLE[:20], top=3)):
        assert one["cats"] == pytest.approx(other["cats"], abs=1e-4)
    on_cpu = spacy_han.evaluate(tmp_path / "new" / "model-best", TABLE[:20], by="shop", faithfulness=True).to_dict()
    assert (report["accuracy"], report["slices"]) == (on_cpu["accuracy"], on_cpu["slices"])
    for ranking, figures in on_cpu["faithfulness"].items():
        assert report["faithfulness"][ranking] == pytest.approx(figures, abs=0.02)


@pytest.mark.parametrize("lang", ["en", "zh"])
@pytest.mark.parametrize("small_corpus", [0, 3000], ids=["tuned", "solved"])
def test_the_pretrained_network(lang, small_corpus, on_device, tmp_path):
    rows = [(text, label) for text, (label,) in make_rows(lang, 60)]
    texts = [text for text, _ in rows[:5]]
    settings = BRIEF | {"initialize.before_init.small_corpus": small_corpus}
    with on_device():
        first = spacy_han.train(rows[:40], lang=lang, overrides=settings)
        nlp = spacy_han.train(rows[40:], from_=first, out=tmp_path, overrides=settings)
        assert_is_there(nlp)
        assert module_of(nlp).branches[0].is_pretrained
        found = spacy_han.predict(nlp, texts, top=2)
        spacy_han.export(nlp, tmp_path / "model.onnx")
    for one, other in zip(found, spacy_han.predict(tmp_path / "model-best", texts)):
        assert one["cats"] == pytest.approx(other["cats"], abs=1e-4)


def test_an_encoders_vectors_stay_on_the_device(on_device, tiny_encoder):
    texts = [row["text"] for row in TABLE]
    with on_device() as gpu:
        nlp = spacy_han.train(
            None, unlabelled=texts, label_descriptions=["superb", "awful"], encoder=tiny_encoder, overrides=FAST | BRIEF
        )
        assert_is_there(spacy_han.distill(nlp, texts, extra_text=0, overrides=FAST | BRIEF))
        classifier = module_of(nlp)
        (reader,) = encoder_of(classifier.branches).readers
        pieces = reader.split(classifier.token_type.of_texts(texts[:4]))
        gpu.waits.clear()
        assert reader.encode(pieces).is_cuda and not {"cpu", "to"} & set(gpu.waits)


def test_a_pipeline_from_a_gpu_can_be_saved_and_pickled(on_device, tmp_path):
    with on_device(is_selected=False):
        nlp = spacy_han.train(TABLE, gpu_id=0, overrides=FAST | BRIEF)
        assert_is_there(nlp)
        nlp.to_disk(tmp_path)
        pickled = pickle.dumps(nlp)
        expected = scores(nlp("a superb film"))
    for copy in spacy.load(tmp_path), pickle.loads(pickled):
        np.testing.assert_allclose(scores(copy("a superb film")), expected, atol=1e-5)


def test_explaining_an_encoders_model(on_device, tiny_encoder, tmp_path):
    with on_device():
        nlp = spacy_han.train(TABLE, out=tmp_path, encoder=tiny_encoder, overrides=FOLDED | BRIEF)
        on_gpu = spacy_han.explain(nlp, "a superb film", "pos")
    on_cpu = spacy_han.explain(tmp_path / "model-best", "a superb film", "pos")
    np.testing.assert_allclose(on_gpu.token_scores, on_cpu.token_scores, atol=1e-4)


def test_averaged_weights_stay_in_cudnns_buffer(on_device):
    with on_device():
        nlp = build("han", steps=0)
        optimizer = Adam(0.05, use_averages=True)
        for _ in range(3):
            nlp.update(make_examples(nlp, make_rows("en", 8)), sgd=optimizer)
        weights = list(module_of(nlp).parameters())
        places, latest = [weight.data_ptr() for weight in weights], scores(nlp("a superb film"))
        with nlp.use_params(optimizer.averages):
            assert [weight.data_ptr() for weight in weights] == places
            assert not np.allclose(scores(nlp("a superb film")), latest)
        np.testing.assert_array_equal(scores(nlp("a superb film")), latest)


def test_a_model_learns_on_after_to_gpu_as_it_would_on_the_cpu(on_device):
    def after_steps(move):
        nlp = build("han", steps=0, ngrams={"@architectures": "spacy-han.NGrams.v1", "max_weights": 2000})
        optimizer = Adam(0.01, use_averages=True)
        examples = make_examples(nlp, make_rows("en", 8))
        nlp.update(examples, sgd=optimizer)
        move(nlp.get_pipe("textcat").model)
        nlp.update(examples, sgd=False)  # So that the tables' gradients list each row twice.
        nlp.update(examples, sgd=optimizer)
        with nlp.use_params(optimizer.averages):
            return nlp, scores(nlp("a superb film"))

    with on_device(is_selected=False):
        nlp, on_gpu = after_steps(lambda model: model.to_gpu(1))
        assert_is_there(nlp)
        assert nlp.get_pipe("textcat").model.shims[0].device.index == 1
    np.testing.assert_allclose(on_gpu, after_steps(lambda model: None)[1], atol=1e-3)


def test_a_step_waits_for_the_device_once(on_device):
    with on_device() as gpu:
        nlp = build("han", steps=1, ngrams={"@architectures": "spacy-han.NGrams.v1", "max_weights": 2000})
        examples = make_examples(nlp, make_rows("en", 8))
        nlp.update(examples)
        gpu.waits.clear()
        nlp.update(examples)
        assert gpu.waits == ["cpu"]


def test_a_gpu_gets_larger_batches_of_a_large_corpus():
    sizes = {rows: choose_batch_size(rows, on_gpu=True) for rows in (500, 25_000, 30_000, 60_000, 10**7)}
    assert sizes == {500: 16, 25_000: 64, 30_000: 128, 60_000: 256, 10**7: 512}
    assert choose_batch_size(10**7) == 64
