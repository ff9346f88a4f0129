"""A model is shipped to people who may not see its training data."""

import random
import zipfile

import pytest
import spacy
import srsly
from helpers import FAST, han, make_rows
from spacy.cli.train import train as spacy_train

import spacy_han
from spacy_han.pipeline.components import find_classifier

RNG = random.Random(0)
SECRETS = ["".join(RNG.choices(letters, k=12)) for letters in ["qxzjkvw", "0123456789"] * 20]
ROWS = [(f"{text} {SECRETS[i] if i < 40 else ''}", labels[0]) for i, (text, labels) in enumerate(make_rows("en", 160))]


def assert_spells_nothing(files, folder):
    content = b"".join(files).lower()
    assert b"superb" in content  # A word of many texts stays.
    assert not [secret for secret in [*SECRETS, str(folder).lower()] if secret.encode() in content]


def files_in(folder):
    return (file.read_bytes() for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("other", [None, "sentencizer"])
def test_plain_spacy_train(other, tmp_path):
    srsly.write_jsonl(tmp_path / "a.jsonl", [{"text": text, "label": label} for text, label in ROWS])
    han("convert", tmp_path / "a.jsonl", tmp_path / "corpus")
    han("vectors", tmp_path / "a.jsonl", tmp_path / "vectors", "--width", 16)
    (tmp_path / "han.cfg").write_text(han("config", "han").replace("han_sentencizer", other or "han_sentencizer"))
    paths = {f"paths.{part}": str(tmp_path / "corpus" / f"{part}.spacy") for part in ("train", "dev")}
    spacy_train(tmp_path / "han.cfg", tmp_path, overrides=FAST | paths | {"paths.vectors": str(tmp_path / "vectors")})
    for name in "model-best", "model-last":
        assert_spells_nothing(files_in(tmp_path / name), tmp_path)
    assert spacy.load(tmp_path / "model-best")("a superb film").cats["pos"] > 0.5


def test_forwarded_copies_and_a_students_made_up_ones_do_not_make_a_word_common(tmp_path):
    rows = [(f"{start}{text}", label) for text, label in ROWS for start in ("", "Re: ", "Fwd: ", "Re: Fwd: ")]
    teacher = spacy_han.train(rows, out=tmp_path / "teacher", overrides=FAST)
    spacy_han.distill(teacher, [text for text, _ in ROWS], extra_text=6, out=tmp_path / "student", overrides=FAST)
    for name in "teacher", "student":
        assert_spells_nothing(files_in(tmp_path / name / "model-best"), tmp_path)


def test_the_pipeline_that_training_returns(tmp_path):
    overrides = {name: value for name, value in FAST.items() if "folds" not in name}
    spacy_han.train(ROWS, config="han-paper", dev=0.5, overrides=overrides).to_disk(tmp_path)
    assert_spells_nothing(files_in(tmp_path), "spacy-han-")


@pytest.mark.slow
def test_a_wheel_with_an_encoder_from_a_folder(tiny_encoder, tmp_path):
    spacy_han.train(ROWS, out=tmp_path, encoder=tiny_encoder, label_descriptions=["pos", "neg"], overrides=FAST)
    han("package", tmp_path / "model-best", tmp_path / "packages")
    with zipfile.ZipFile(next(tmp_path.glob("packages/*.whl"))) as wheel:
        assert_spells_nothing(map(wheel.read, wheel.namelist()), tmp_path.parent)


@pytest.mark.parametrize("own_tokens", [True, False])
def test_measuring_and_predicting_leave_no_word_in_the_pipeline(own_tokens, tmp_path):
    overrides = FAST | {"components.textcat.model.own_tokens": own_tokens}
    nlp = spacy_han.train(ROWS[40:], overrides=overrides)
    mistakes = [
        (f"{text} {SECRETS[i]}@example.com", "neg" if label == "pos" else "pos")
        for i, (text, label) in enumerate(ROWS[:40])
    ]
    assert SECRETS[0] in spacy_han.evaluate(nlp, mistakes[:1], faithfulness=True)._repr_html_()
    spacy_han.evaluate(nlp, mistakes, against=nlp).to_html()
    spacy_han.predict(nlp, [text for text, _ in mistakes], top_sentences=1)
    nlp.to_disk(tmp_path)
    assert_spells_nothing(files_in(tmp_path), "spacy-han-")


def test_a_column_that_gets_no_weight_stores_no_value(tmp_path):
    rows = [
        {
            "text": text,
            "label": label,
            "agent": SECRETS[i // 2 % 4 * 2],
            "salary": 71234.5 + i // 2 % 4,
            "team": f"team {label}",
        }
        for i, (text, label) in enumerate(ROWS[40:])
    ]
    nlp = spacy_han.train(rows, feature_column=["agent", "salary", "team"], out=tmp_path)
    spacy_han.export(nlp, tmp_path / "model-best" / "a.onnx")
    assert_spells_nothing(files_in(tmp_path / "model-best"), tmp_path)
    columns = find_classifier(nlp).classifier.saved_state.states["columns"]
    assert [(column["values"], column["knots"]) for column in columns] == [
        ([], []),
        ([], [0]),
        (["team neg", "team pos"], []),
    ]
    telling = [row | {"text": f"row {i}", "salary": float(row["label"] == "pos") + 5} for i, row in enumerate(rows)]
    continued = find_classifier(spacy_han.train(telling, from_=nlp)).classifier
    assert continued.saved_state.states["columns"][1]["knots"] == [5, 6]
