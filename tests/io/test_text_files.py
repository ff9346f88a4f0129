"""Every reader of a packed file refuses one that unpacks too far."""

import gzip

import pytest

from spacy_han.errors import HanError
from spacy_han.io import text_files
from spacy_han.io.data import Data
from spacy_han.io.label_files import read_descriptions, read_label_names
from spacy_han.io.options import ReadOptions
from spacy_han.io.vector_files import read_binary_vectors

READERS = {
    "rows.csv.gz": lambda path: list(Data(path, ReadOptions(), labelled=True)),
    "descriptions.csv.gz": lambda path: read_descriptions(path, None),
    "names.txt.gz": lambda path: read_label_names(path, None),
    "vectors.bin.gz": read_binary_vectors,
}


@pytest.mark.parametrize("name", READERS)
def test_a_file_that_unpacks_too_far(name, tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "_ALWAYS_FINE", 1000)
    (tmp_path / name).write_bytes(gzip.compress(b"a,b\n" * 1_000_000))
    with pytest.raises(HanError, match="unpack it first"):
        READERS[name](tmp_path / name)
