"""`spacy han train`, the shipped configs, calibration and faults."""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
from itertools import islice

import numpy as np
import psutil
import pytest
import spacy
import srsly
import torch
from helpers import QUICK, SAMPLES, SPACY, features_of, han, interrupt, module_of, weights_of
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from spacy.cli.train import train as spacy_train

import spacy_han
from spacy_han import evaluate
from spacy_han._util import files
from spacy_han.decisions import mixing
from spacy_han.pipeline.reader import DocBinCorpus
from spacy_han.pipeline.schedule import Batcher, fit_steps
from spacy_han.training import convert, loop
from spacy_han.training.loop import stream_batches
from spacy_han.training.ranks import Ranks

TICKETS = SAMPLES / "tickets.csv"


def best_weights(out):
    return weights_of(spacy.load(out / "model-best"))


def last_weights(out):
    from safetensors.torch import load_file

    nlp = spacy.load(out / "model-best")
    nlp.get_pipe("textcat").model.from_bytes(
        load_file(out / "checkpoint.safetensors")["model|textcat"].numpy().tobytes()
    )
    return weights_of(nlp)


def test_train_leaves_a_good_model_that_ships_its_vectors_once(tickets):
    nlp = spacy.load(tickets / "model-best")
    assert nlp("The courier lost my parcel.").cats["delivery"] > 0.5
    assert nlp.vocab.vectors.shape[0] == 0 and nlp.meta["requirements"][0].startswith("spacy-han>=")
    assert json.loads((tickets / "dev-metrics.json").read_text())["accuracy"] > 0.8


def test_multi_label_data_picks_its_pipe(multi_tickets):
    nlp, rows = spacy.load(multi_tickets / "model-best"), list(srsly.read_jsonl(SAMPLES / "tickets-multi.jsonl"))
    chosen = [{label for label, score in nlp(row["text"]).cats.items() if score >= 0.5} for row in rows]
    assert np.mean([labels == set(row["labels"]) for labels, row in zip(chosen, rows)]) > 0.8
    assert "[components.textcat_multilabel.model]" in han("config", "han", "--multi-label")


def test_plain_spacy_train_reruns_the_config_and_calibrate_follows(tickets, tmp_path):
    spacy_train(tickets / "config.cfg", tmp_path, overrides={"initialize.before_init.folds": 2})
    mix = module_of(spacy.load(tmp_path / "model-best")).calibration.mix.tolist()
    assert mix == pytest.approx([0.2, 0.8], abs=0.1) and mix != pytest.approx([0.2, 0.8])  # Nine rows say little.
    assert "accuracy" in han("calibrate", tmp_path / "model-best", SAMPLES / "tickets-test.csv")
    assert module_of(spacy.load(tmp_path / "model-best")).calibration.mix.tolist() != pytest.approx(mix)


def test_calibrating_on_a_table_matches_its_docbin(multi_tickets, tmp_path):
    data, fitted = tmp_path / "unseen.jsonl", []
    rows = list(csv.DictReader((SAMPLES / "tickets-test.csv").open()))
    pairs = zip(rows, rows[1:])
    srsly.write_jsonl(data, [{"text": a["text"] + b["text"], "labels": [a["label"], b["label"]]} for a, b in pairs])
    han("convert", data, tmp_path, "--dev", 0, "--test", 0)
    for i, dev in enumerate([data, tmp_path / "train.spacy"]):
        shutil.copytree(multi_tickets, tmp_path / str(i))
        han("calibrate", tmp_path / str(i) / "model-best", dev)
        fitted.append(module_of(spacy.load(tmp_path / str(i) / "model-best")).calibration)
    np.testing.assert_allclose(*([*one.mix, *one.offsets] for one in fitted), atol=1e-3)
    assert (fitted[0].offsets != module_of(spacy.load(multi_tickets / "model-best")).calibration.offsets).any()


@pytest.mark.parametrize("config", ["han-paper", "han-zh", "bilstm", "bilstm-classic"])
def test_shipped_configs_train(config, tmp_path):
    data = TICKETS if config == "han-paper" else SAMPLES / "reviews-zh.csv"
    han("train", data, tmp_path, "--config", config, "--class-weights", *QUICK, "--training.max_steps", 120)
    nlp = spacy.load(tmp_path / "model-best")
    assert nlp.config["components"]["textcat"]["model"]["class_weights"]
    assert (len(module_of(nlp).branches) == 1) == (config in ("han-paper", "bilstm-classic"))
    assert evaluate(nlp, data).accuracy > 0.9


def test_the_language_picks_the_config_and_jieba_is_required(tmp_path):
    han("train", SAMPLES / "reviews-zh.csv", tmp_path, "--lang", "zh", "--nlp.tokenizer.segmenter", "jieba", *QUICK)
    nlp = spacy.load(tmp_path / "model-best")
    assert "BiLSTM" in str(nlp.config) and "spacy-han[jieba]" in nlp.meta["requirements"]
    assert nlp("房间很干净")[0].text == "房间"


def test_given_vectors_gain_rows_for_frequent_words_and_no_dev_is_allowed(tmp_path):
    (tmp_path / "glove.txt").write_text("parcel 1 2 3\nzebra 3 2 1\n")
    han("train", TICKETS, tmp_path, "--vectors", tmp_path / "glove.txt", "--dev", 0, *QUICK[:4])
    nlp = spacy.load(tmp_path / "model-best")
    ids = features_of(nlp, "zebra parcel invoice xyz")["ids"].values
    assert ids[3] == 0 and len(set(ids)) == 4 and module_of(nlp).embedding.words.weight[ids[0]].tolist() == [3, 2, 1]


def test_unlabelled_text_joins_the_vectors(tmp_path):
    (tmp_path / "more.txt").write_text("A zebra crossed.\n" * 9)
    han("train", TICKETS, tmp_path, "--unlabelled", tmp_path / "more.txt", *QUICK)
    assert spacy.load(tmp_path / "vectors").vocab.has_vector("zebra")


@pytest.mark.parametrize(
    "flags, message",
    [
        ([], "--force"),
        (["--force", "--config", "hann"], "han-paper"),
        (["--force", "--components.textcat.model.cel", "gru"], "cel"),
        (["--force", "--text-column", "nope"], "'id', 'text', 'label'"),
        (["--force", *QUICK, "--training.optimizer.learn_rate", 1e30], "no longer finite"),
        (["--force", "--gpu-id", 99], "GPU|CUDA"),
    ],
)
def test_a_failed_run_leaves_the_earlier_model(flags, message, tickets, tmp_path):
    shutil.copytree(tickets, tmp_path, dirs_exist_ok=True)
    output = han("train", TICKETS, tmp_path, *flags, fails=True)
    assert any(part in output for part in message.split("|"))
    torch.testing.assert_close(best_weights(tmp_path), best_weights(tickets), atol=0, rtol=0)


@pytest.mark.parametrize("name", ["config.cfg", "corpus/dev.spacy", "checkpoint.safetensors", "dev-metrics.json"])
def test_someone_elses_files_are_not_replaced(name, tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / name).write_text("mine")
    assert "did not write" in han("train", TICKETS, tmp_path, fails=True)
    assert (tmp_path / name).read_text() == "mine"


def test_the_text_columns_carry_over_to_other_files(tmp_path):
    data, out = tmp_path / "a.csv", tmp_path / "out"
    data.write_text(TICKETS.read_text().replace("id,text", "body,Verbatim"))
    han("train", data, out, "--text-column", "Verbatim", "--unlabelled", data, *QUICK)
    for path in data, TICKETS:
        han("evaluate", out / "model-best", path, "--output", tmp_path / "m.json")
        assert json.loads((tmp_path / "m.json").read_text())["accuracy"] > 0.8


CNN_BLOCK = """[components.textcat.model.embed]
@architectures = "spacy.MultiHashEmbed.v2"
width = 8
attrs = ["LOWER"]
rows = [200]
include_static_vectors = false

[components.textcat.model.ngrams]"""


def tok2vec_config(folder):
    before, rest = han("config", "han").split("[components.textcat.model.embed]")
    (folder / "own.cfg").write_text(before + CNN_BLOCK + rest.split("[components.textcat.model.ngrams]")[1])
    return ["--config", folder / "own.cfg"]


def stop_after(count, batches):
    yield from islice(batches, count)
    interrupt()


@pytest.mark.parametrize("kind", ["plain", "sharded", "tok2vec"])
def test_resuming_gives_the_model_of_an_unbroken_run(kind, tmp_path, monkeypatch, evaluations):
    if kind == "sharded":
        monkeypatch.setattr(convert, "_MAX_TOKENS_PER_FILE", 2000)
        monkeypatch.setattr(convert, "_TOKENS_PER_SHARD", 800)
    flags = [
        *QUICK,
        *["--dev", 0.1] * (kind == "sharded"),
        "--training.eval_frequency",
        7,
        *(tok2vec_config(tmp_path) if kind == "tok2vec" else []),
    ]
    han("train", TICKETS, tmp_path / "whole", *flags)
    with monkeypatch.context() as patch:
        patch.setattr(loop, "stream_batches", lambda *given: stop_after(17, stream_batches(*given)))
        assert "Interrupted" in han("train", TICKETS, tmp_path / "broken", *flags, fails=True)
    (tmp_path / "broken").rename(tmp_path / "moved")
    evaluations.clear()
    assert "Resuming" in han("train", TICKETS, tmp_path / "moved", "--resume") and evaluations[0][0] == 21
    for weights in best_weights, last_weights:
        torch.testing.assert_close(weights(tmp_path / "moved"), weights(tmp_path / "whole"), atol=0, rtol=0)
    if kind == "sharded":
        assert spacy.util.load_config(tmp_path / "whole" / "config.cfg")["training"]["max_epochs"] == -1
        spacy_train(tmp_path / "whole" / "config.cfg", tmp_path / "plain")
        assert len(spacy.load(tmp_path / "plain" / "model-best")("a").cats) == 3


def test_a_forced_run_ends_the_earlier_one_only_once_its_input_is_good(tickets, tmp_path, monkeypatch):
    shutil.copytree(tickets, tmp_path, dirs_exist_ok=True)
    han("train", TICKETS, tmp_path, "--force", "--label-column", "id", fails=True)
    assert "already finished" in han("train", TICKETS, tmp_path, "--resume")
    monkeypatch.setattr(convert, "_write_part", interrupt)
    han("train", TICKETS, tmp_path, "--force", fails=True)
    assert "no checkpoint" in han("train", TICKETS, tmp_path, "--resume", fails=True)


def test_resuming_without_the_best_model_names_the_cure(tickets, tmp_path):
    shutil.copytree(tickets, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("model-best"))
    assert "--force" in han("train", TICKETS, tmp_path, "--resume", fails=True)


def test_the_checkpoint_is_as_readable_as_other_files(tickets):
    assert (tickets / "checkpoint.safetensors").stat().st_mode == (tickets / "config.cfg").stat().st_mode


def test_bad_unlabelled_text_is_refused_before_any_work(tmp_path):
    (tmp_path / "more.txt").write_text("Fine\n" + "a" * 1_000_001)
    flags = ["--unlabelled", tmp_path / "more.txt", "--components.textcat.model.pretrained", "false"]
    assert "row 2" in han("train", TICKETS, tmp_path / "out", *flags, fails=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("by_renames", [False, True])
def test_a_folder_is_replaced_whole_or_not_at_all(by_renames, tmp_path, monkeypatch):
    if by_renames:
        monkeypatch.setattr(files, "_exchange", files._exchange_by_renames)
    for content in "old", "new", None:
        try:
            with files.replacing(tmp_path / "model", folder=True) as draft:
                draft.mkdir()
                (draft / "file").write_text(content)
        except TypeError:
            assert content is None
    assert [path.read_text() for path in tmp_path.rglob("file")] == ["new"]


def test_a_kill_between_two_renames_leaves_the_old_folder_aside(tmp_path, monkeypatch):
    for name in "new", "model", "model.previous":  # The last is a user's own backup.
        (tmp_path / name).mkdir()
        (tmp_path / name / name).touch()
    replace = os.replace
    monkeypatch.setattr(os, "replace", lambda a, b: interrupt() if a.name == "new" else replace(a, b))
    with pytest.raises(KeyboardInterrupt):
        files._exchange_by_renames(tmp_path / "new", tmp_path / "model")
    assert (tmp_path / ".model.previous" / "model").exists() and (tmp_path / "model.previous").exists()


def wait_for_step(process, folder, step):
    """Wait until the checkpoint has that step. A run that never gets there is killed, so that no test hangs."""
    checkpoint, deadline = folder / "checkpoint.safetensors", time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        if checkpoint.exists():
            with checkpoint.open("rb") as file:  # One open file, since the run keeps replacing it.
                header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            if json.loads(header["__metadata__"]["spacy_han"])[1]["steps"] > step:
                return
        time.sleep(0.05)
    process.terminate()
    pytest.fail(f"The run did not reach step {step}.")


ENDLESS = [*QUICK, "--dev", 0.1, "--training.max_steps", 100_000, "--training.eval_frequency", 1]


@pytest.mark.slow
def test_a_kill_leaves_a_model_and_a_checkpoint(tmp_path, evaluations):
    command = [*SPACY, "han", "train", TICKETS, tmp_path, *ENDLESS]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        wait_for_step(process, tmp_path, 3)
        process.kill()
    assert len(spacy.load(tmp_path / "model-best")("a").cats) == 3
    config = (tmp_path / "config.cfg").read_text()
    (tmp_path / "config.cfg").write_text(config.replace("max_steps = 100000", "max_steps = 20"))
    han("train", TICKETS, tmp_path, "--resume")
    steps = [step for step, _ in evaluations]
    assert steps[0] >= 4 and steps == list(range(steps[0], max(20, steps[0]) + 1))


def torchrun(out, *flags):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--monitor-interval", 5]
    address = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    command = [*launcher, *address, "-m", "spacy", "han", "train", TICKETS, out, *flags]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    return subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=env
    )


@pytest.mark.slow
def test_two_ranks_make_the_update_of_one(tmp_path):
    # This model has every kind of weight: thinc's, dense ones, and the n-grams' table.
    # 81 documents in batches of 16 leave one rank with nothing at the sixth step.
    flags = [*QUICK, "--training.max_steps", 7, "--training.dropout", 0.0, "--training.batcher.size", 16]
    flags += ["--dev", 0.1, "--initialize.before_init.folds", 0]
    flags += ["--training.optimizer.eps", 1e-3, *tok2vec_config(tmp_path)]
    with torchrun(tmp_path / "two", *flags) as process:
        output = process.communicate()[0]
    assert process.returncode == 0 and output.count("The model is in") == 1, output
    han("train", TICKETS, tmp_path / "one", *flags)
    torch.testing.assert_close(last_weights(tmp_path / "two"), last_weights(tmp_path / "one"), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_when_a_rank_dies_the_rest_stop(tmp_path):
    with torchrun(tmp_path, *ENDLESS) as process:
        wait_for_step(process, tmp_path, 2)
        ranks = psutil.Process(process.pid).children()
        ranks[-1].kill()
        output = process.communicate(timeout=90)[0]
    assert process.returncode != 0 and "Another rank has stopped" in output and "The model is in" not in output
    assert len(spacy.load(tmp_path / "model-best")("a").cats) == 3


def test_ranks_read_different_uneven_shards_in_step(tmp_path, monkeypatch):
    monkeypatch.setattr(convert, "_MAX_TOKENS_PER_FILE", 2000)
    monkeypatch.setattr(convert, "_TOKENS_PER_SHARD", 1500)
    han("convert", TICKETS, tmp_path, "--dev", 0, "--test", 0)
    corpus, seen = DocBinCorpus(tmp_path / "train.spacy"), []
    for rank in 0, 1:
        batches = stream_batches(spacy.blank("en"), corpus, Batcher(20, 9999), 0, Ranks(rank, 2), 0)
        seen.append({example.text for _ in range(12) for example in next(batches)[1]})
    assert list(map(len, seen)) == [60, 30] and not seen[0] & seen[1]


@given(st.lists(st.integers(1, 40)), st.integers(1, 5))
def test_batches_are_bounded_and_lose_nothing(lengths, size):
    batches = list(Batcher(size, 30)(map(range, lengths)))
    assert [len(item) for batch in batches for item in batch] == lengths
    assert all(len(batch) == 1 or len(batch) <= size and sum(map(len, batch)) <= 30 for batch in batches)


@given(st.integers(1, 60_000))
def test_the_last_step_is_evaluated(batches):
    fitted = fit_steps({"max_steps": 0, "max_epochs": 0, "eval_frequency": 0}, batches, epochs=3, min_steps=1000)
    assert fitted["max_steps"] % fitted["eval_frequency"] == 0 and 2.7 <= fitted["max_steps"] / batches <= 40


def test_calibration_finds_the_temperature_and_ignores_a_useless_branch():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (5000, 3))
    truths = np.eye(3)[(logits + rng.gumbel(size=logits.shape)).argmax(1)]
    mix, *_ = mixing.fit_mix(np.stack([4 * logits, rng.normal(size=logits.shape)], 1), truths, np.ones(2) / 2, True)
    assert mix == pytest.approx([0.25, 0], abs=0.04)


def test_rare_labels_thresholds_shrink_toward_the_common_one():
    rng = np.random.default_rng(0)
    logits = rng.normal(-1, 2, (4000, 6))
    truths = rng.random(logits.shape) < expit(logits + [0, 0, 0, 0, 1.5, 0])
    logits[:, 5], truths[:, 5] = -9, False
    logits[:2, 5], truths[:2, 5] = -2.5, True
    thresholds = mixing.fit_thresholds(logits, truths)
    assert thresholds[4] < thresholds[0] - 0.8 and thresholds[5] == pytest.approx(thresholds[:4].mean(), abs=0.4)


@pytest.mark.slow
def test_the_default_recipe_learns_the_sample_tickets():
    nlp = spacy_han.train(SAMPLES / "tickets.csv")
    assert spacy_han.evaluate(nlp, SAMPLES / "tickets-test.csv").accuracy > 0.75
