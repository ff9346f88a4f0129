"""A model is shipped to people who may not see its training data."""

import random
import zipfile

import pytest
import spacy
import srsly
from helpers import FAST, han, make_rows
from spacy.cli.train import train as spacy_train

import spacy_han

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
