"""Kills, rival processes, full disks, damaged files, and input at the limits."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile

import numpy as np
import psutil
import pytest
import spacy
from helpers import FAST, QUICK, ROOT, SAMPLES, SPACY, han, make_rows

import spacy_han
from spacy_han._util.files import locked, replacing
from spacy_han.io.docbins import load_docbin
from spacy_han.io.outputs import Outputs
from spacy_han.labels.space import LabelSpace
from spacy_han.pipeline.reader import DocBinCorpus
from spacy_han.report.metrics import compute_metrics, write_metrics
from spacy_han.training import convert
from spacy_han.training.folder import RunFolder
from spacy_han.training.vectors import read_vectors

TICKETS = SAMPLES / "tickets.csv"


def test_a_second_run_on_one_folder_or_output_is_refused(tickets, tmp_path):
    with RunFolder(tmp_path / "out", Outputs("train", force=False)).lock():
        assert "Another training" in han("train", TICKETS, tmp_path / "out", *QUICK, fails=True)
    with locked(tmp_path / "out.csv", ""):
        assert "Another process" in han("predict", tickets / "model-best", TICKETS, tmp_path / "out.csv", fails=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_predict_leaves_no_worker_and_no_lock(number, tickets, tmp_path):
    (texts := tmp_path / "texts.txt").write_text(("The parcel is late. " * 200 + "\n") * 5000)
    arguments = [tickets / "model-best", texts, tmp_path / "out.csv"]
    process = psutil.Popen([*SPACY, "han", "predict", *arguments, "--n-process", "2", "--top-sentences", "1"])
    while len(children := process.children()) < 3:  # Two workers, and Python's resource tracker.
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(number)
    process.wait(120)
    deadline = time.monotonic() + 120
    while any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert number == signal.SIGKILL or list(tmp_path.iterdir()) == [texts]
    han("predict", tickets / "model-best", TICKETS, tmp_path / "out.csv")
    assert set(tmp_path.iterdir()) == {texts, tmp_path / "out.csv", tmp_path / ".spacy-han"}


@pytest.mark.slow
def test_kernels_that_were_cached_for_another_machine(tmp_path):
    code = """
import sys, numba.core.codegen as codegen
codegen.get_host_cpu_features = lambda: sys.argv[1]
import torch
from spacy_han.nn.kernels.products import product
a, b = torch.randn(70, 9), torch.randn(9, 60)
torch.testing.assert_close(product(a, b), a @ b)
"""
    env = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    for features in "+avx2", "+avx512f":
        assert subprocess.run([sys.executable, "-c", code, features], env=env).returncode == 0
    assert len(list(tmp_path.rglob("products._product*.nbc"))) == 1


@pytest.fixture
def file_size_limit(request):
    """Past it, a write fails as it does on a full disk."""
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    request.addfinalizer(lambda: resource.setrlimit(resource.RLIMIT_FSIZE, usual))
    return lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (usual[0] if size is None else size, usual[1]))


@pytest.mark.parametrize("size", [1000, 12_000, 60_000, 150_000])
def test_a_full_disk_during_training(size, tickets, tmp_path, file_size_limit):
    file_size_limit(size)
    output = han("train", TICKETS, tmp_path / "out", *QUICK, fails=True)
    file_size_limit(None)
    assert f"Cannot write {tmp_path / 'out'}" in output and "disk space" in output


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_a_full_disk_during_predict_keeps_the_earlier_output(name, tickets, tmp_path, file_size_limit):
    arguments = "predict", tickets / "model-best", TICKETS, tmp_path / name
    han(*arguments)
    before = (tmp_path / name).read_bytes()
    file_size_limit(500)
    output = han(*arguments, fails=True)
    file_size_limit(None)
    assert f"Cannot write {tmp_path / name}" in output and (tmp_path / name).read_bytes() == before


def test_only_a_failed_write_is_put_down_to_the_disk(tmp_path):
    with pytest.raises(FileNotFoundError), replacing(tmp_path / "out"):
        raise FileNotFoundError(errno.ENOENT, "No such file", "input.csv")


def cut(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


@pytest.mark.parametrize(
    "name",
    ["config.cfg", "meta.json", "tokenizer", "textcat/cfg", "textcat/model", "vocab/strings.json", "vocab/vectors"],
)
def test_a_models_truncated_file_is_named(name, tickets, tmp_path):
    cut((model := shutil.copytree(tickets / "model-best", tmp_path / "model")) / name)
    assert f"{model / name} is cut short" in han("explain", model, "Late.", fails=True)


@pytest.mark.parametrize("name", ["config.cfg", "checkpoint.safetensors", "corpus/train.spacy", "corpus/plan.json"])
def test_a_runs_truncated_file_is_named(name, tickets, tmp_path):
    cut((run := shutil.copytree(tickets, tmp_path / "run")) / name)
    assert f"{run / name} is cut short" in han("train", TICKETS, run, "--resume", fails=True)


@pytest.mark.parametrize("multi", [False, True])
def test_very_many_labels_are_stored_without_their_zeros(multi, tmp_path, monkeypatch):
    rows = [{"text": text, "labels": labels + ["film"] * multi} for text, labels in make_rows("en", 40, multi)]
    rows += [{"text": "An unsure one.", "labels": {"pos": 1.0, "neg": 0.0}}]
    cats = []
    for name, limit in ("dense", 10**9), ("sparse", 0):
        monkeypatch.setattr(convert, "_MAX_DENSE_CATS", limit)
        nlp = spacy_han.train(rows, out=tmp_path / name, dev=0.2, overrides=FAST)
        corpus = tmp_path / name / "corpus"
        cats.append([nlp("A superb film.").cats, *(example.reference.cats for example in DocBinCorpus(corpus)(nlp))])
    stored = load_docbin(corpus / "train.spacy")
    assert cats[0] == cats[1] and stored.flags[0]["spacy_han"] == 2
    assert sum(0 in own.values() for own in stored.cats) <= multi


def test_a_large_confusion_matrix_is_written_compactly(tmp_path):
    metrics = compute_metrics(LabelSpace(tuple([f"label {i}" for i in range(300)]), True), np.eye(300), np.eye(300))
    write_metrics(Outputs("evaluate", force=False), path := tmp_path / "metrics.json", metrics)
    assert json.loads(path.read_text("utf-8")) == metrics and path.stat().st_size < 4 * 300**2


def test_docbins_of_format_2():
    examples = DocBinCorpus(ROOT / "tests" / "fixtures" / "v2" / "sparse.spacy")(spacy.blank("en"))
    assert [example.reference.cats for example in examples] == [{"a": 0, "b": 1, "c": 0}, {"a": 1, "c": 0}]


@pytest.mark.slow
def test_a_label_cannot_drive_the_terminal_or_the_wheels_readme(tmp_path):
    labels = {"pos": "\x1b]0;title\x07good\x9b", "neg": "`<b>bad</b>\u202e"}
    (data := tmp_path / "data.csv").write_text(
        "text,label\n" + "".join(f"{text},{labels[label]}\n" for text, (label,) in make_rows("en", 30)), "utf-8"
    )
    model = tmp_path / "out" / "model-best"
    shown = han("train", data, model.parent, "--dev", 0, *QUICK) + han("evaluate", model, data)
    shown += han("explain", model, "superb") + (model / "README.md").read_text("utf-8")
    assert "**Components**" in shown and "en_pipeline" not in (model / "README.md").read_text("utf-8")
    (model / "README.md").unlink()  # As in a model from an earlier release.
    shown += han("package", model, tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        pages = [wheel.read(name).decode() for name in wheel.namelist() if name.endswith(("README.md", "METADATA"))]
    assert not set("\x1b\x07\x9b") & set(shown + "".join(pages))
    assert len(pages) == 2 and all("`\\u0060<b>bad</b>\\u202e`" in page for page in pages)


@pytest.mark.parametrize(
    "text, message",
    [
        ("3 2\na 1 2\nb 3 4\n", "has 2 vectors, but line 1 states 3"),
        ("1 2\na 1 2\nb 3 4\n", "has 2 vectors, but line 1 states 1"),
        ("2 3\na 1 2\nb 3 4\n", "line 2: expected a word and 3"),
        ("2 2\na 1 2 3\nb 3 4 5\n", "line 2 has more than the 2"),
        ("a 1 2\nb 3\n", "line 2: expected a word and 2"),
    ],
)
def test_a_vectors_file_that_disagrees_with_itself(text, message, tmp_path):
    (tmp_path / "v.txt").write_text(text)
    with pytest.raises(spacy_han.HanError, match=f"v.txt.*{message}"):
        read_vectors(tmp_path / "v.txt")


def test_a_vectors_file_that_ends_within_a_number(tmp_path):
    (tmp_path / "v.txt").write_text("a 0.25 0.75\nb 0.25 0.")
    with pytest.warns(UserWarning, match="may be cut short within line 2"):
        vectors = read_vectors(tmp_path / "v.txt")
    np.testing.assert_allclose(vectors.table[0], [0.25, 0.75])
