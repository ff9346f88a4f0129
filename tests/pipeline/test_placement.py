"""Every tensor is on the right device, as far as a stand-in for a GPU can tell."""

from contextlib import contextmanager

import numpy as np
import pytest
import spacy
import torch
from helpers import FAST, FOLDED, MODELS, build, make_rows, make_table, module_of, scores, texts_for
from pretend_gpu import DEVICE, PretendGpu

import spacy_han
from spacy_han.model.branches.encoder import encoder_of

pytestmark = pytest.mark.filterwarnings("ignore::spacy_han.errors.HanWarning")

EMBED = "components.textcat.model.embed"
BRIEF = {"training.max_steps": 4, "training.eval_frequency": 4}
TABLE = make_table()


@pytest.fixture
def on_device(monkeypatch):
    @contextmanager
    def on_device():
        with monkeypatch.context() as patch, PretendGpu() as gpu:
            patch.setattr(torch.nn.RNNBase, "flatten_parameters", lambda self: None)  # That is for cuDNN.
            for module in "pipeline.shim", "training.checkpoints":
                patch.setattr(f"spacy_han.{module}.current_device", lambda: DEVICE)
            yield gpu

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
        assert spacy_han.evaluate(nlp, TABLE[:20], by="shop", faithfulness=True).accuracy > 0
        if kind != "transformer":
            spacy_han.export(nlp, tmp_path / "model.onnx")
    for one, other in zip(found, spacy_han.predict(tmp_path / "new" / "model-best", TABLE[:20], top=3)):
        assert one["cats"] == pytest.approx(other["cats"], abs=1e-4)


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
        before = gpu.copies_to_host
        assert reader.encode(pieces).is_cuda and gpu.copies_to_host == before
