"""Choosing a GPU, as far as a CPU can check it, and the checks that need one."""

import json
import subprocess
import sys
from types import ModuleType

import numpy as np
import pytest
import spacy
import torch
from helpers import FAST, SAMPLES, han, make_rows, scores

import spacy_han
from spacy_han.model.classifier import Classifier
from spacy_han.nn import precision
from spacy_han.pipeline import devices
from spacy_han.pipeline.components import find_classifier
from spacy_han.scoring import workers
from spacy_han.scoring.scorer import AnyScorer


@pytest.mark.parametrize("error", ["ImportError('libcudart.so.12: cannot open')", "RuntimeError('libcudart')"])
def test_a_cupy_that_cannot_load(error, tmp_path, monkeypatch):
    (tmp_path / "cupy.py").write_text(f"raise {error}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.setattr("thinc.compat.has_cupy", False)
    output = han("train", SAMPLES / "tickets.csv", tmp_path / "out", "--gpu-id", 0, fails=True)
    assert "cannot load" in output and "libcudart" in output


def test_a_cupy_that_cannot_use_the_device(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", ModuleType("cupy"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr("thinc.compat.has_cupy", True)
    monkeypatch.setattr("thinc.util.has_cupy", False)
    with pytest.raises(spacy_han.HanError, match="CuPy cannot use the GPU"):
        devices.use_gpu(0)


@pytest.mark.parametrize("cuda, advice", [("12.8", ".[cuda12]"), ("13.0", ".[cuda13]"), (None, "no CUDA support")])
def test_a_cupy_that_loads_while_thinc_has_none(cuda, advice, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", ModuleType("cupy"))  # It has no `cublas`, which thinc imports too.
    monkeypatch.setattr("thinc.compat.has_cupy", False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    with pytest.raises(spacy_han.HanError, match="cupy.cublas") as error:
        devices.use_gpu(0)
    assert advice in str(error.value) and "nvidia-smi" not in str(error.value)


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        torch.OutOfMemoryError("CUDA out of memory."),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
    ],
)
@pytest.mark.parametrize("step", ["to", "load_state_dict"])
def test_running_out_of_memory_is_not_taken_for_damage(error, step, tickets, monkeypatch):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(Classifier, step, fail)
    with pytest.raises(spacy_han.HanError, match="^There is not enough memory to load"):
        spacy_han.predict(tickets / "model-best", ["Late."])


def test_apples_gpu_is_refused_or_left_to_other_components(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(devices, "get_torch_default_device", lambda: torch.device("mps"))
    with pytest.raises(spacy_han.HanError, match="Apple"):
        devices.use_gpu(0)
    with pytest.warns(UserWarning, match="Apple"):
        assert devices.current_device().type == "cpu"


def test_every_task_of_a_worker_selects_the_gpu(tickets, monkeypatch):
    selected = []
    monkeypatch.setattr(workers, "use_gpu", selected.append)
    monkeypatch.setattr("spacy_han.pipeline.loading.use_gpu", selected.append)
    job = workers.Job(AnyScorer, str(tickets / "model-best"), None, 1, ())
    for _ in range(2):
        workers._score(job, [workers.Text("Late.")])
    assert selected == [1, 1, 1]  # For loading, and for each task.


def test_tf32_is_off_until_the_last_pass_ends():
    def setting():
        return torch.backends.cudnn.allow_tf32  # Another thread may read it at any time.

    usual, first, second = setting(), precision.full_precision(), precision.full_precision()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert setting() is False
    second.__exit__(None, None, None)
    assert setting() == usual and torch.backends.cudnn.allow_tf32


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="needs the switches of PyTorch 2.9")
def test_tf32_is_off_whatever_the_program_has_set():
    """The switches cannot be reset, so this runs in a process of its own."""
    code = """
import torch
from spacy_han.nn.precision import full_precision
def state():
    return [torch.backends.cudnn.rnn.fp32_precision, torch.backends.cuda.matmul.fp32_precision]
for setting in "torch.set_float32_matmul_precision('high')", "torch.backends.fp32_precision = 'tf32'":
    exec(setting)
    with full_precision():
        assert "tf32" not in state(), setting
        assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32, setting
    assert state() == ["tf32", "tf32"] and torch.get_float32_matmul_precision() == "high", setting
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_one_import_stands_in_for_the_entry_points(tickets):
    code = """
import importlib.metadata, json, sys
ours = [(one.group, one.name) for one in importlib.metadata.distribution("spacy-han").entry_points]
importlib.metadata.entry_points = lambda **_: importlib.metadata.EntryPoints([])
import spacy, spacy_han.register
for group, name in ours:
    assert group == "spacy_cli" or name in getattr(spacy.registry, group.partition("_")[2]).get_all(), name
print(json.dumps(spacy.load(sys.argv[1])("Late.").cats))
"""
    printed = subprocess.run([sys.executable, "-c", code, tickets / "model-best"], stdout=subprocess.PIPE, check=True)
    assert json.loads(printed.stdout) == pytest.approx(spacy.load(tickets / "model-best")("Late.").cats)


@pytest.mark.gpu
def test_the_encoder_branch_and_distilling_on_a_device(tiny_encoder, tmp_path):
    rows = [(text, label) for text, (label,) in make_rows("en", 80)]
    teacher = spacy_han.train(rows, encoder=tiny_encoder, out=tmp_path / "teacher", gpu_id=0, overrides=FAST)
    texts = [text for text, _ in make_rows("en", 400, seed=3)]
    student = spacy_han.distill(teacher, texts, out=tmp_path / "student", gpu_id=0, overrides=FAST)
    for name, nlp in ("teacher", teacher), ("student", student):
        assert all(tensor.is_cuda for tensor in find_classifier(nlp).classifier.state_dict().values())
        on_cpu = spacy.load(tmp_path / name / "model-best")
        np.testing.assert_allclose(scores(nlp(texts[0])), scores(on_cpu(texts[0])), atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("name, count", [("flat", 70_000), ("flat", 140_000), ("han", 70_000)])
def test_long_documents_and_batches_on_a_device(name, count, trained, tmp_path, request):
    text = {"flat": "好", "han": "film. "}[name] * count
    trained(name).to_disk(tmp_path)
    expected = spacy_han.explain(trained(name), text, "pos")
    request.addfinalizer(spacy.require_cpu)
    spacy.require_gpu()
    nlp = spacy.load(tmp_path)
    np.testing.assert_allclose(spacy_han.explain(nlp, text, "pos").token_scores, expected.token_scores, atol=1e-3)
    texts = [text for text, _ in make_rows(nlp.lang, 64)]
    np.testing.assert_allclose(list(map(scores, nlp.pipe(texts))), [scores(nlp(one)) for one in texts], atol=1e-5)
