"""A promised precision stays with a model, or the model abstains."""

import shutil

import pytest
import spacy
import srsly
from helpers import FAST, han, make_examples, make_rows, module_of

import spacy_han
from spacy_han.errors import HanWarning


def write(path, rows):
    srsly.write_jsonl(path, [{"text": text, "label": label} for text, label in rows])
    return path


def test_a_promise_carries_over_to_a_continued_model_and_a_student(careful):
    new = [(f"{text} Today.", labels[0]) for text, labels in make_rows("en", 400, seed=9)]
    nlp = spacy_han.train(new, from_=careful, overrides=FAST)
    assert module_of(nlp).calibration.precision == 0.8 and nlp("the film was superb.")._.decision == "pos"
    for make in (
        lambda: spacy_han.train(new, from_=careful, dev=0, overrides=FAST),
        lambda: spacy_han.train(new[:6], from_=careful, overrides=FAST),
        lambda: spacy_han.distill(careful, [text for text, _ in new], extra_text=0, overrides=FAST),
    ):
        with pytest.warns(HanWarning, match="promise of 80% precision, so the model abstains.*calibrate"):
            assert make()("the film was superb.")._.decision is None


def test_training_on_by_hand_voids_a_threshold(careful):
    nlp = spacy.load(careful)
    assert nlp("the film was superb.")._.decision == "pos"
    with pytest.warns(HanWarning, match="void"):
        nlp.update(make_examples(nlp, make_rows("en", 4)), sgd=nlp.resume_training())
    assert nlp("the film was superb.")._.decision is None


def test_calibrating_changes_nothing_unless_it_succeeds_or_is_forced(careful, tmp_path):
    model = shutil.copytree(careful, tmp_path / "model")
    srsly.write_json(model / "meta.json", srsly.read_json(model / "meta.json") | {"performance": {"cats_score": 0}})
    fresh = [(text, labels[0]) for text, labels in make_rows("en", 200, seed=5)]
    noisy = write(
        tmp_path / "a.jsonl", [(text, "pos" if i % 10 == 1 else label) for i, (text, label) in enumerate(fresh)]
    )
    before = (model / "textcat" / "model").read_bytes()
    assert "is unchanged" in han("calibrate", model, noisy, "--precision", 0.999, fails=True)
    assert (model / "textcat" / "model").read_bytes() == before
    han("calibrate", model, noisy)
    figures = spacy.load(model).meta["performance"]
    assert (
        figures["accuracy"] == spacy_han.evaluate(model, noisy).accuracy < 0.95 and 0.8 < figures["cats_score"] < 0.95
    )
    han("calibrate", model, noisy, "--precision", 0.999, "--force")
    assert spacy.load(model)("the film was superb.")._.decision is None
