"""An encoder that would give wrong vectors is refused."""

import json
import logging
import shutil

import numpy as np
import pytest
import safetensors.torch
from helpers import FAST, make_rows, module_of

import spacy_han
from spacy_han.errors import HanError, HanWarning
from spacy_han.model import pretrained
from spacy_han.nn.sentence_encoder import FrozenEncoder

transformers = pytest.importorskip("transformers")
ROWS = make_rows("en", 40)
SHAPE = {"vocab_size": 40, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}


@pytest.fixture
def folder(tiny_encoder, tmp_path):
    return shutil.copytree(tiny_encoder, tmp_path / "models--intfloat--e5-small" / "snapshots" / "abc")


def test_missing_weights(folder):
    weights = safetensors.torch.load_file(path := folder / "model.safetensors")
    safetensors.torch.save_file({k: v.clone() for k, v in weights.items() if "layer.1" not in k}, path)
    with pytest.raises(HanError, match="lacks 16 of its weights"):
        pretrained.download(str(folder))


def test_no_tokenizer(folder):
    for path in [*folder.glob("tokenizer*"), folder / "vocab.txt"]:
        path.unlink()
    with pytest.raises(HanError, match="no tokenizer files"):
        pretrained.download(str(folder))


def test_a_snapshot_keeps_its_prompt_and_an_unknown_pooling_is_named(folder, caplog):
    (folder / "modules.json").write_text(json.dumps([{"type": "models.Pooling", "path": "."}]))
    config = json.loads((folder / "config.json").read_text()) | {"pooling_mode_weightedmean_tokens": True}
    (folder / "config.json").write_text(json.dumps(config))
    with caplog.at_level(logging.INFO, "spacy_han"), pytest.warns(HanWarning, match="weightedmean"):
        spacy_han.train(ROWS, encoder=folder, overrides=FAST)
    assert "prompt 'query: ', mean pooling" in caplog.text


def test_offline_a_file_that_is_not_cached_is_not_taken_for_absent(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda *_: tmp_path)
    with pytest.raises(HanError, match="not cached"):
        pretrained._read_json("nobody/nothing", "modules.json")


@pytest.mark.parametrize(
    "kind, settings", [("t5", {}), ("dpr", SHAPE), ("longformer", SHAPE | {"attention_window": 4})]
)
def test_other_architectures_are_refused_by_name(kind, settings, folder):
    config = transformers.AutoConfig.for_model(kind, **settings)
    (transformers.AutoModel.from_config(config) if kind == "longformer" else config).save_pretrained(folder)
    with pytest.raises(HanError, match=kind):
        spacy_han.train(ROWS, encoder=folder, overrides=FAST)


@pytest.mark.skipif(transformers.__version__.startswith("5.0."), reason="its ModernBERT takes no weighted mask")
def test_a_sliding_window_holds_in_explanations_too(folder):
    ids = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0)
    config = transformers.ModernBertConfig(local_attention=4, initializer_range=0.5, **SHAPE, **ids)
    transformers.ModernBertModel(config).save_pretrained(folder)
    nlp, text = spacy_han.train(ROWS, encoder=folder, overrides=FAST), " ".join(text for text, _ in ROWS[:6])
    assert spacy_han.explain(nlp, text).cats == pytest.approx(nlp(text).cats, abs=1e-4)


def test_an_encoder_with_no_weight_is_dropped(tiny_encoder, folder):
    weights = safetensors.torch.load_file(path := folder / "model.safetensors")
    blind = {k: v.clone() * ("word_embeddings" not in k) for k, v in weights.items()}
    safetensors.torch.save_file(blind, path)
    nlp = spacy_han.train(make_rows("en", 1500), encoder=[folder, tiny_encoder], overrides=FAST)
    assert [reader.usage.prompt for reader in module_of(nlp).branches[2].readers] == [""]


def test_audit_encodes_each_text_once(tiny_encoder, monkeypatch):
    counts, forward = [], FrozenEncoder.forward

    def counted(self, pieces, windows, documents, presence):
        counts.append(len(documents) * (presence is None))
        return forward(self, pieces, windows, documents, presence)

    monkeypatch.setattr(FrozenEncoder, "forward", counted)
    spacy_han.audit(ROWS, encoder=tiny_encoder, overrides=FAST)
    assert np.sum(counts) <= len(ROWS) + 2


@pytest.mark.slow
def test_a_default_encoder_needs_no_network_or_name(tmp_path, monkeypatch):
    name = "intfloat/e5-small-v2"
    encoder = pretrained.download(name)
    assert encoder.usage == pretrained._read_usage(name, 512, "query: ")
    encoder.model.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(pretrained, "_fetch", None)
    assert pretrained.download(name).usage == pretrained.download(str(tmp_path)).usage == encoder.usage
