import gzip

import numpy as np
import pytest
import spacy
from helpers import FAST, SAMPLES, han, make_rows

import spacy_han
from spacy_han.io.vector_files import read_binary_vectors, read_text_vectors

models = pytest.importorskip("gensim.models")
ROWS = make_rows("en", 40)
SENTENCES = [text.split() for text, _ in ROWS]


def test_its_trainer_is_seeded(tmp_path):
    for name in "ab":
        han("vectors", SAMPLES / "tickets.csv", tmp_path / name, "--trainer", "gensim", "--width", 8)
    first, second = (spacy.load(tmp_path / name).vocab["parcel"].vector for name in "ab")
    assert first.any() and (first == second).all()


def test_keyed_vectors():
    vectors, frozen = models.Word2Vec(SENTENCES, vector_size=16).wv, {"components.textcat.model.embed.frozen": True}
    nlp = spacy_han.train(ROWS, vectors=vectors, overrides=FAST | frozen)
    table = nlp.get_pipe("textcat").model.shims[0].module.embedding.words.weight.numpy()
    assert np.isclose(np.corrcoef(table, vectors["superb"])[-1, :-1].max(), 1)


@pytest.mark.parametrize("name", ["a.bin", "a.bin.gz"])
def test_fasttexts_binary_file(name, tmp_path):
    model = models.FastText(SENTENCES, vector_size=8, bucket=100)
    models.fasttext.save_facebook_model(model, str(tmp_path / "a.bin"))
    (tmp_path / "a.bin.gz").write_bytes(gzip.compress((tmp_path / "a.bin").read_bytes()))
    words, vectors = read_binary_vectors(tmp_path / name)
    np.testing.assert_allclose(vectors[words.index("superb")], model.wv["superb"], atol=1e-6)


def test_one_cut_word_does_not_fail_a_file(tmp_path):
    (tmp_path / "a.vec").write_bytes(b"2 2\nfilm 1 2\ncaf\xc3 3 4\n")
    words, vectors = read_text_vectors(tmp_path / "a.vec")
    assert vectors[words.index("film")].tolist() == [1, 2]
