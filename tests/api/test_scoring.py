"""`evaluate`, `predict` and `package`."""

import csv
import json
import os
import subprocess
import sys
import threading
import time
import zipfile

import numpy as np
import pyarrow.parquet
import pytest
import spacy
import srsly
from helpers import INPUTS, SAMPLES, han, interrupt
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn

import spacy_han
from spacy_han import predict
from spacy_han.labels.space import LabelSpace
from spacy_han.report.metrics import compute_metrics, wilson_interval
from spacy_han.scoring import base, scorer, workers


@pytest.fixture
def model(tickets):
    return tickets / "model-best"


@given(st.integers(0, 1000), st.booleans())
def test_metrics_match_scikit_learn(seed, exclusive):
    rng = np.random.default_rng(seed)
    scores = rng.dirichlet([1, 1, 1], 60)
    truths = np.eye(3)[rng.integers(3, size=60)] if exclusive else rng.integers(2, size=(60, 3)).astype(float)
    true, chosen = (truths.argmax(1), scores.argmax(1)) if exclusive else (truths, scores >= 0.5)
    found = compute_metrics(LabelSpace(("1", "2", "10"), exclusive), scores, truths)
    assert found["accuracy"] == pytest.approx(sklearn.accuracy_score(true, chosen))
    for average in "micro", "macro":
        assert found[f"{average}_f1"] == pytest.approx(sklearn.f1_score(true, chosen, average=average))
    if exclusive:
        numbers = np.array([1, 2, 10])
        assert found["confusion"]["matrix"] == sklearn.confusion_matrix(true, chosen).tolist()
        assert found["mae"] == pytest.approx(sklearn.mean_absolute_error(numbers[true], numbers[chosen]))
        assert found["rmse"] == pytest.approx(sklearn.root_mean_squared_error(numbers[true], numbers[chosen]))


def test_interval_and_calibration_error():
    assert wilson_interval(81, 263) == pytest.approx([0.2553, 0.3662], abs=1e-4)
    found = compute_metrics(LabelSpace(("a", "b"), True), np.tile([0.9, 0.1], (10, 1)), np.eye(2)[[0] * 7 + [1] * 3])
    assert found["calibration_error"] == pytest.approx(0.2)


def test_evaluate_matches_spellings_and_reports_unseen_labels(model, tmp_path):
    (tmp_path / "a.csv").write_text("text,label\nThe parcel is late.,DELIVERY \nThe app crashes.,praise\nHi,\n")
    output = han("evaluate", model, tmp_path / "a.csv", "--output", tmp_path / "m.json", "--faithfulness")
    found = srsly.read_json(tmp_path / "m.json")
    assert (found["accuracy"], found["unseen_labels"]) == (0.5, ["praise"])
    assert list(found["faithfulness"]) == ["gradient", "attention", "random"]
    assert "never saw" in output and "no label: 1 (row 4)" in output
    assert "picks exactly one" in han("evaluate", model, SAMPLES / "tickets-multi.jsonl", fails=True)


ROWS = [
    {"id": 3, "text": "The parcel is late.", "cats": "mine", "=note": "=1+1"},
    {"id": -1, "text": " ", "cats": None, "=note": "@x"},
    {"id": 2, "text": "+The app crashes. Thanks, 谢谢.", "cats": "", "=note": ["a"]},
]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_predict_keeps_rows_and_columns(suffix, model, tmp_path):
    srsly.write_jsonl(tmp_path / "in.jsonl", ROWS)
    out = tmp_path / f"out.{suffix}"
    han("predict", model, tmp_path / "in.jsonl", out, "--top-sentences", 1)
    if suffix == "csv":
        rows = list(csv.DictReader(out.read_text("utf-8-sig").splitlines()))
        assert [row["'=note"] for row in rows] == ["'=1+1", "'@x", '["a"]'] and rows[2]["text"].startswith("'+")
        rows = [row | {name: json.loads(row[name]) for name in ("id", "cats", "top_sentences")} for row in rows]
    else:
        rows = list(srsly.read_jsonl(out)) if suffix == "jsonl" else pyarrow.parquet.read_table(out).to_pylist()
        assert [row["text"] for row in rows] == [row["text"] for row in ROWS]
    assert [(row["id"], row["predicted"] or None) for row in rows] == [(3, "delivery"), (-1, None), (2, "technical")]
    assert rows[0]["input_cats"] == "mine" and rows[2]["top_sentences"] == ["+The app crashes."]
    assert rows[0]["cats"] == pytest.approx(spacy.load(model)(ROWS[0]["text"]).cats, abs=1e-5)


def test_predict_keeps_given_sentences_and_lists_multi_labels(multi_tickets, tmp_path):
    han("predict", multi_tickets / "model-best", INPUTS / "reviews.txt.ss", tmp_path / "a.jsonl", "--top-sentences", 9)
    rows = list(srsly.read_jsonl(tmp_path / "a.jsonl"))
    assert [len(row["top_sentences"]) for row in rows] == [3, 2, 1]
    assert all(row["predicted"] == [name for name, score in row["cats"].items() if score >= 0.5] for row in rows)


def test_output_appears_whole_or_not_at_all(model, tmp_path, monkeypatch):
    han("predict", model, SAMPLES / "tickets-test.csv", tmp_path / "out.csv")
    before, score = (tmp_path / "out.csv").read_bytes(), scorer.Scorer.score
    outcomes = iter([score, interrupt])
    monkeypatch.setattr(scorer.Scorer, "score", lambda *given, **_: next(outcomes)(*given))
    (tmp_path / "two-batches.txt").write_text("The parcel is late.\n" * 3000)
    assert "Interrupted" in han("predict", model, tmp_path / "two-batches.txt", tmp_path / "out.csv", fails=True)
    assert (tmp_path / "out.csv").read_bytes() == before
    assert {path.name for path in tmp_path.iterdir()} == {"out.csv", "two-batches.txt", ".spacy-han"}
    assert "replace an input" in han("predict", model, tmp_path / "out.csv", tmp_path / "out.csv", fails=True)
    assert ".jsonl" in han("predict", model, SAMPLES / "tickets.csv", tmp_path / "out.doc", fails=True)


def test_unseen_words_do_not_pile_up(model, monkeypatch):
    monkeypatch.setattr(scorer, "_MAX_WORDS", -1)
    loaded = scorer.Scorer(str(model))
    loaded.nlp.make_doc("a")  # The tokenizer's special cases come with its first use, and stay.
    before, text = len(loaded.nlp.vocab.strings), "The zyzzyva parcel is late."
    first, second = (loaded.score([scorer.Text(text)], top).over(loaded.labels).scores for top in (0, 1))
    assert len(loaded.nlp.vocab.strings) == before
    np.testing.assert_allclose(first, second, atol=1e-5)


def write_parts(folder, files, rows):
    folder.mkdir()
    for part in range(files):
        ids = range(part * rows, (part + 1) * rows)
        srsly.write_jsonl(folder / f"{part}.jsonl", ({"id": i, "text": f"Parcel {i} is late. " * 20} for i in ids))
    return folder


@pytest.mark.slow
def test_several_processes_and_files(model, tmp_path):
    parts = write_parts(tmp_path / "parts", 3, 5)
    (parts / ".ipynb_checkpoints").mkdir()
    han("predict", model, parts, tmp_path / "one.jsonl")
    han("predict", model, parts / "*.jsonl", tmp_path / "two.jsonl", "--n-process", 2)
    one, two = (list(srsly.read_jsonl(tmp_path / f"{name}.jsonl")) for name in ("one", "two"))
    assert [row["id"] for row in two] == list(range(15)) and two[-1]["source_file"].endswith("2.jsonl")
    assert two[7]["cats"] == pytest.approx(one[7]["cats"], abs=1e-5)


@pytest.mark.slow
def test_a_lost_scheduler_is_named(model, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "processes": False, "protocol": "tcp://", "host": "127.0.0.1"}
    with distributed.LocalCluster(**options, dashboard_address="127.0.0.1:0", local_directory=str(tmp_path)) as cluster:
        monkeypatch.setattr(workers, "_SECONDS_TO_CONNECT", 2)  # It tries for so long to connect again.
        monkeypatch.setattr(workers, "texts_of", lambda batch: cluster.close() or base.texts_of(batch))
        arguments = model, SAMPLES / "tickets.csv", tmp_path / "out.csv", "--scheduler", cluster.scheduler_address
        assert "dropped the job" in han("predict", *arguments, fails=True)
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.slow
def test_dask_loses_no_row_when_a_worker_is_killed(model, tmp_path):
    distributed = pytest.importorskip("distributed")
    parts, killed = write_parts(tmp_path / "parts", 24, 300), []
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options, local_directory=str(tmp_path)) as cluster:

        def kill_a_busy_worker():
            for _ in range(6000):
                busy = [worker for worker in list(cluster.scheduler.workers.values()) if worker.processing]
                if busy:
                    killed.extend(n.pid for n in cluster.workers.values() if n.worker_address == busy[0].address)
                    return os.kill(killed[0], 9)
                time.sleep(0.01)

        killer = threading.Thread(target=kill_a_busy_worker)
        killer.start()
        predict(model, parts, output=tmp_path / "out.jsonl", scheduler=cluster.scheduler_address)
        killer.join()
        with distributed.Client(cluster) as client:
            loads = client.run(lambda: sys.modules.get(workers.__name__) and workers._load.cache_info().misses)
    assert killed and max(load or 0 for load in loads.values()) == 1
    assert sorted(row["id"] for row in srsly.read_jsonl(tmp_path / "out.jsonl")) == list(range(24 * 300))


@pytest.mark.slow
def test_package_builds_a_wheel_that_loads_by_name(model, tmp_path):
    assert "Python package" in han("package", model, tmp_path, "--name", "my-model", fails=True)
    han("package", model, tmp_path, "--name", "tickets", "--version", "1.2")
    with zipfile.ZipFile(tmp_path / "en_tickets-1.2-py3-none-any.whl") as wheel:
        metadata = wheel.read("en_tickets-1.2.dist-info/METADATA").decode()
        wheel.extractall(tmp_path / "site")
    assert [line for line in metadata.splitlines() if "Requires-Dist" in line] == [
        f"Requires-Dist: spacy-han>={spacy_han.__version__}"
    ]
    code = "import spacy; doc = spacy.load('en_tickets')('Late parcel'); print(len(doc.cats), len(doc._.attention))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path / "site", text=True) == "3 2\n"
