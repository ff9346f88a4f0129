"""No figure, threshold or gate comes from rows that the model has learned."""

import random
import re
import shlex
import shutil

import numpy as np
import pytest
import spacy
import srsly
from helpers import PLAIN_WORDS, han, module_of
from hypothesis import given
from hypothesis import strategies as st

import spacy_han
from spacy_han.errors import HanError, HanWarning
from spacy_han.model.provenance import Provenance, text_forms
from spacy_han.text.near_copies import fingerprint


def make_rows(count, seed, shops=range(30)):
    """Half of the texts have a clue to their label."""
    rng = random.Random(seed)
    rows = []
    for _ in range(count):
        label = rng.choice(["pets", "food"])
        clue = [{"pets": "dog", "food": "soup"}[label]] * (rng.random() < 0.5)
        text = " ".join([*rng.choices(PLAIN_WORDS, k=6), f"n{rng.randrange(10**6)}", *clue]) + "."
        rows.append({"text": text, "label": label, "shop": f"shop {rng.choice(shops)}"})
    return rows


TRAINED = make_rows(500, 0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("learned")
    spacy_han.train(TRAINED, out=out)
    return out / "model-best"


@pytest.fixture
def model(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "my model")


def saved(rows, tmp_path):
    srsly.write_jsonl(tmp_path / "rows.jsonl", rows)
    return tmp_path / "rows.jsonl"


def calibration_of(model):
    return module_of(spacy.load(model)).calibration


def bytes_of(model):
    return {path: path.read_bytes() for path in model.rglob("*") if path.is_file()}


FORMS = [
    "{}",
    "FW: {}",
    "Re: Fwd: {}",
    "[External] {}",
    "转发：{}",
    "Hello,\n{}",
    "{}\n\nSent from my phone",
    "{} Thanks!",
]


@pytest.mark.parametrize("form", FORMS)
def test_a_training_text_is_known_in_another_form(form, folder):
    provenance = module_of(spacy.load(folder)).provenance
    old, new = (
        provenance.learned(text_forms(form.format(row["text"])) for row in rows)
        for rows in (TRAINED, make_rows(500, 1))
    )
    assert old.rows.all() and old.share > 0.9 and old.flatters
    assert not new.rows.any() and new.share < 0.1 and not new.flatters


@given(st.integers(0, 10**6), st.integers(100, 400))
def test_rows_that_are_left_in_are_surely_new(seed, new):
    texts = [f"text {seed} {i}" for i in range(200 + new)]
    provenance = Provenance.of_rows(((fingerprint(text), {"a": 1.0}) for text in texts[:200]), "a", None)
    learned = provenance.learned(map(text_forms, texts))
    assert learned.rows[:200].all() and 0.2 < learned.rows[200:].mean() < 0.6


@pytest.mark.parametrize("form", FORMS[:2])
def test_calibrating_on_training_rows_is_refused_even_by_force(form, model, tmp_path):
    before = bytes_of(model)
    rows = saved([row | {"text": form.format(row["text"])} for row in TRAINED], tmp_path)
    output = han("calibrate", model, rows, "--precision", 0.99, "--force", fails=True)
    assert "has learned from the texts of" in output and "rows.jsonl" in output and bytes_of(model) == before


def test_calibrating_on_a_grown_table_uses_only_its_new_rows(model, tmp_path):
    output = han("calibrate", model, saved(TRAINED + make_rows(900, 1), tmp_path), "--precision", 0.85)
    assert "surely new" in output and 400 < calibration_of(model).abstention.rows < 700
    report = spacy_han.evaluate(model, make_rows(2000, 2)).to_dict()
    assert report["precision"] > 0.85
    assert spacy.load(model).meta["performance"]["accuracy"] == pytest.approx(report["accuracy"], abs=0.06)


def test_traffic_that_repeats_some_texts_trips_nothing(model, tmp_path):
    traffic = make_rows(600, 1) + TRAINED[:12] * 25
    report = spacy_han.evaluate(model, traffic, require="accuracy>=0.6")
    assert report.passed and not report.to_dict()["measured_on_training_rows"]
    assert "learned from" not in han("calibrate", model, saved(traffic, tmp_path), "--precision", 0.85)


def test_a_gate_on_training_rows_fails_unless_it_allows_for_them(folder):
    report = spacy_han.evaluate(folder, TRAINED, require="accuracy>=0.6")
    assert not report.passed and "Missed: overlap<=0.15" in str(report)
    assert spacy_han.evaluate(folder, TRAINED, require=["accuracy>=0.6", "overlap<=1"]).passed
    assert spacy_han.evaluate(folder, TRAINED).passed


def test_dev_rows_that_the_parent_learned_are_refused_or_left_out(folder):
    with pytest.raises(HanError, match="has learned from the texts of `dev=`"):
        spacy_han.train(make_rows(1500, 1), from_=folder, dev=TRAINED[:100])
    with pytest.warns(HanWarning, match="surely new"):
        nlp = spacy_han.train(make_rows(100, 1), from_=folder, dev=TRAINED + make_rows(400, 2))
    assert 150 < module_of(nlp).calibration.kept.probability.size < 300


def test_dev_rows_that_the_teacher_learned_are_refused(folder):
    with pytest.raises(HanError, match="has learned from the texts of `dev=`"), pytest.warns(HanWarning):
        spacy_han.distill(folder, [row["text"] for row in make_rows(50, 1)], dev=TRAINED[:100])


def test_groups_that_the_parent_learned_are_never_called_unseen(folder, tmp_path):
    grouped = spacy_han.train(TRAINED, group_column="shop")
    for parent in grouped, folder:  # Which groups the second one learned is unknown.
        with pytest.raises(HanError, match="'shop' groups.*group_column='none'"):
            spacy_han.train(make_rows(300, 1), from_=parent, dev=0.2, group_column="shop")
    assert spacy_han.train(make_rows(300, 1), from_=grouped).meta["performance"] == {}
    rows = make_rows(600, 1, shops=range(90))
    assert spacy_han.train(rows, from_=grouped, dev=0.1, out=tmp_path).meta["performance"]["method"] == "unseen groups"
    held_out = {
        doc.text for doc in spacy.tokens.DocBin().from_disk(tmp_path / "corpus" / "dev.spacy").get_docs(grouped.vocab)
    }
    assert held_out and all(int(row["shop"].split()[1]) >= 30 for row in rows if row["text"] in held_out)
    assert b"shop 1" not in b"".join(bytes_of(tmp_path / "model-best").values())


def test_another_precision_needs_no_file_and_equals_training_with_it(model):
    assert "kept" in han("calibrate", model, "--precision", 0.9)
    trained = module_of(spacy_han.train(TRAINED, precision=0.9)).calibration
    assert calibration_of(model).abstention == trained.abstention and calibration_of(model).shortcut == trained.shortcut
    report = spacy_han.evaluate(model, make_rows(2000, 1)).to_dict()
    assert report["precision"] > 0.89 and report["coverage"] == pytest.approx(trained.abstention.coverage, abs=0.08)


def test_a_failed_precision_offers_some_that_hold_and_the_command_for_them(tmp_path):
    output = han("train", saved(TRAINED, tmp_path), tmp_path / "my run", "--precision", 0.999)
    offers = [(int(a), int(b)) for a, b in re.findall(r"(\d+)% on (\d+)% of the rows", output)]
    assert len(offers) == 3 and offers == sorted(offers, reverse=True) == sorted(offers, key=lambda offer: offer[1])
    command = shlex.split(re.search("spacy han (calibrate .*)", output)[1])
    assert f"decides {offers[0][1]}%" in han(*command)
    before = bytes_of(tmp_path / "my run" / "model-best")
    assert "is unchanged" in han(*command[:-1], 0.999, fails=True)
    assert bytes_of(tmp_path / "my run" / "model-best") == before


def test_scores_that_cannot_vouch_are_not_kept(folder, model, tmp_path):
    assert "only --precision can be set" in han("calibrate", model, "--metric", "macro_f1", fails=True)
    nlp = spacy.load(folder)
    nlp.update([spacy.training.Example.from_dict(nlp.make_doc("dog"), {"cats": {"pets": 1.0, "food": 0.0}})])
    with pytest.warns(HanWarning, match="only 50"):
        texts = [row["text"] for row in make_rows(50, 1)]
        student = spacy_han.distill(folder, texts, overrides={"training.max_steps": 2})
    for changed in nlp, student:
        changed.to_disk(tmp_path / "changed")
        assert "kept no held-out scores" in han("calibrate", tmp_path / "changed", "--precision", 0.6, fails=True)


def test_kept_scores_hold_no_order_of_the_rows(folder):
    kept = calibration_of(folder).kept
    assert (np.diff(kept.confidence[0, 0]) <= 0).all() and kept.groups is kept.weights is None
