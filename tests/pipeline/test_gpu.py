"""Whole commands and less usual models on a CUDA device, each against the same work on the CPU."""

import socket
import subprocess

import numpy as np
import pytest
import spacy
import srsly
import torch
from helpers import (
    FAST,
    HAN,
    QUICK,
    SAMPLES,
    SPACY,
    add_classifier,
    build,
    han,
    interrupt,
    make_examples,
    make_rows,
    make_table,
    module_of,
    scores,
    train,
)
from thinc.api import SGD, Optimizer

import spacy_han
from spacy_han.training import loop
from spacy_han.training.ranks import Ranks

pytestmark = pytest.mark.gpu

GPU = 0
TICKETS = SAMPLES / "tickets.csv"


@pytest.fixture
def on_gpu(request):
    request.addfinalizer(spacy.require_cpu)
    spacy.require_gpu()


def is_on_gpu(nlp):
    return all(tensor.is_cuda for tensor in module_of(nlp).state_dict().values())


def assert_same_on_both(model, data):
    found = [spacy_han.predict(model, data, top=99, gpu_id=gpu_id) for gpu_id in (GPU, -1)]
    for on_gpu, on_cpu in zip(*found, strict=True):
        assert on_gpu["cats"] == pytest.approx(on_cpu["cats"], abs=1e-4)
        assert on_gpu["confidence"] == pytest.approx(on_cpu["confidence"], abs=1e-3)


@pytest.mark.parametrize(
    "name, flags",
    [
        ("tickets.csv", ["--precision", 0.5, "--class-weights"]),
        ("tickets.csv", ["--config", "han-paper", "--dev", 0.2]),
        ("tickets-multi.jsonl", ["--class-weights", "--dev", 0.2]),
        ("reviews-zh.csv", ["--lang", "zh"]),
        ("reviews-zh.csv", ["--lang", "zh", "--config", "bilstm-classic"]),
    ],
)
def test_every_command(name, flags, tmp_path):
    data, model, gpu = SAMPLES / name, tmp_path / "model-best", ["--gpu-id", GPU]
    han("train", data, tmp_path, *QUICK, *flags, *gpu)
    han("calibrate", model, data, *gpu)
    han("evaluate", model, data, "--faithfulness", "--html", tmp_path / "report.html", *gpu)
    han("explain", model, "--input", data, "--method", "integrated", "--limit", 2, *gpu)
    han("suggest", model, data, tmp_path / "next.csv", "--n", 3, *gpu)
    assert_same_on_both(model, data)


def test_auditing_finds_a_wrong_label():
    rows = [(text, label) for text, (label,) in make_rows("en", 80)]
    rows[0] = rows[0][0], "neg"
    assert spacy_han.audit(rows, gpu_id=GPU, overrides=FAST)[0]["row"] == 0


@pytest.mark.parametrize("first, second", [(GPU, GPU), (GPU, -1), (-1, GPU)])
def test_resuming_on_either_device(first, second, tmp_path, monkeypatch):
    flags, save = [*QUICK, "--dev", 0.2], loop.save_checkpoint
    with monkeypatch.context() as patch:
        patch.setattr(loop, "save_checkpoint", lambda *all: save(*all) or all[-1].steps and interrupt())
        han("train", TICKETS, tmp_path, *flags, "--gpu-id", first, fails=True)
    assert "Resuming" in han("train", TICKETS, tmp_path, "--resume", "--gpu-id", second)
    assert srsly.read_json(tmp_path / "dev-metrics.json")["steps"] == 31


@pytest.mark.parametrize("with_encoder", [False, True])
def test_continuing_with_a_new_label(with_encoder, tiny_encoder, tmp_path):
    rows = [(text, label) for text, (label,) in make_rows("en", 80)]
    encoder = tiny_encoder if with_encoder else None
    spacy_han.train(rows, out=tmp_path / "old", encoder=encoder, overrides=FAST)
    more = [(f"my friend {i} was on a long night", "other") for i in range(20)]
    steps = {"training.max_steps": 10}
    nlp = spacy_han.train(
        more, from_=tmp_path / "old" / "model-best", out=tmp_path / "new", gpu_id=GPU, overrides=steps
    )
    assert is_on_gpu(nlp) and set(nlp("a film").cats) == {"pos", "neg", "other"}
    assert_same_on_both(tmp_path / "new" / "model-best", [text for text, _ in rows + more])


def test_plain_spacy_train(tmp_path):
    han("train", TICKETS, tmp_path, *QUICK, "--dev", 0.2)
    command = [*SPACY, "train", tmp_path / "config.cfg", "--output", tmp_path / "plain", "--gpu-id", str(GPU)]
    subprocess.run(command, check=True)
    assert srsly.read_json(tmp_path / "plain" / "model-best" / "meta.json")["performance"]["cats_micro_f"] > 0.4
    assert_same_on_both(tmp_path / "plain" / "model-best", TICKETS)


@pytest.mark.parametrize("kind", ["embedding", "listener"])
def test_tuning_a_transformer(kind, tiny_encoder, on_gpu, tmp_path):
    nlp = spacy.blank("en")
    embed = {"@architectures": "spacy-han.TransformerEmbed.v1", "name": str(tiny_encoder), "window": 16}
    if kind == "listener":
        spans = {"@span_getters": "spacy-transformers.strided_spans.v1", "window": 16, "stride": 12}
        nlp.add_pipe("transformer", config={"model": {"name": str(tiny_encoder), "get_spans": spans}})
        embed = {
            "@architectures": "spacy-transformers.TransformerListener.v1",
            "pooling": {"@layers": "reduce_mean.v1"},
        }
    add_classifier(nlp, HAN | {"embed": embed})
    found = spacy_han.explain(train(nlp, steps=8), "a superb film", "pos")
    assert is_on_gpu(nlp)
    nlp.to_disk(tmp_path)
    spacy.require_cpu()
    expected = spacy_han.explain(tmp_path, "a superb film", "pos")
    np.testing.assert_allclose(*([*scores(one.doc), *one.token_scores] for one in (found, expected)), atol=1e-3)


@pytest.mark.parametrize("optimizer", [lambda: SGD(0.05), lambda: Optimizer(0.02, use_radam=True)])
def test_thincs_own_update_rules(optimizer, on_gpu):
    nlp, optimizer = spacy.blank("en"), optimizer()
    add_classifier(nlp, HAN)
    examples = make_examples(train(nlp, steps=0), make_rows("en", 16))
    losses = [nlp.update(examples, sgd=optimizer)["textcat"] for _ in range(30)]
    assert is_on_gpu(nlp) and losses[-1] < losses[0]


def test_summing_gradients_over_nccl(on_gpu, request):
    """NCCL takes one rank for each GPU, so this group has one."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"tcp://127.0.0.1:{free.getsockname()[1]}"
    torch.distributed.init_process_group("nccl", address, rank=0, world_size=1)
    request.addfinalizer(torch.distributed.destroy_process_group)
    nlp = build("han-cnn", steps=0, ngrams={"@architectures": "spacy-han.NGrams.v1", "max_weights": 2000})
    pipe = nlp.get_pipe("textcat")
    pipe.update(make_examples(nlp, make_rows("en", 8)))

    def gradients():
        return [one.grad.to_dense().clone() for one in module_of(nlp).parameters() if one.grad is not None]

    before = gradients()
    Ranks(device="cuda").sum_gradients([pipe.model])
    torch.testing.assert_close(gradients(), before)


@pytest.mark.parametrize("held_out", [{"date_column": "day"}, {"group_column": "shop"}])
def test_a_table_with_other_columns(held_out, tmp_path):
    rows = make_table()
    columns = {"feature_column": "stars", "weight_column": "worth"}
    assert is_on_gpu(spacy_han.train(rows, out=tmp_path, gpu_id=GPU, overrides=FAST, **columns, **held_out))
    assert_same_on_both(tmp_path / "model-best", rows)
