"""The files in a run's folder."""

import pytest
import srsly
from helpers import QUICK, han, make_rows

ROWS = [(text, labels[0]) for text, labels in make_rows("en", 200)]


def write(path, rows):
    srsly.write_jsonl(path, [{"text": text, "label": label} for text, label in rows])
    return path


@pytest.mark.parametrize("name", ["vectors/meta.json", "vectors/notes.txt"])
def test_a_persons_own_vectors_and_guesses_survive_training(name, tmp_path):
    (tmp_path / "vectors").mkdir()
    for own in name, "guesses.json":
        (tmp_path / own).write_text("mine")
    data = write(tmp_path / "a.jsonl", ROWS)
    assert "vectors" in han("train", data, tmp_path, *QUICK, fails=True)
    han("train", data, tmp_path, *QUICK, "--initialize.vectors", "null", "--force")
    assert (tmp_path / name).read_text() == (tmp_path / "guesses.json").read_text() == "mine"
