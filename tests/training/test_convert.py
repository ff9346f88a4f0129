"""`convert`, the training reader and vectors."""

from collections import Counter

import numpy as np
import pytest
import spacy
import srsly
from helpers import FOLDED, INPUTS, SAMPLES, features_of, han
from hypothesis import given
from hypothesis import strategies as st
from spacy.tokens import Doc, DocBin

import spacy_han
from spacy_han.decisions.splitter import Splitter
from spacy_han.errors import HanError
from spacy_han.io.outputs import Outputs
from spacy_han.pipeline.reader import DocBinCorpus, survey
from spacy_han.text.near_copies import fingerprint
from spacy_han.training import convert
from spacy_han.training.recipes import blank_pipeline, load_config
from spacy_han.training.vectors import read_vectors, save_vectors


def docs_in(path):
    return list(DocBin().from_disk(path).get_docs(spacy.blank("en").vocab))


def shipped():
    return blank_pipeline(load_config("han", None, {}))


def test_convert_is_stratified_and_seeded(tmp_path):
    for name, seed in ("a", 0), ("b", 0), ("c", 1):
        han("convert", SAMPLES / "tickets.csv", tmp_path / name, "--seed", seed)
    for part, count in ("train", 24), ("dev", 3), ("test", 3):
        labels = Counter(max(doc.cats, key=doc.cats.get) for doc in docs_in(tmp_path / "a" / f"{part}.spacy"))
        assert labels == dict.fromkeys(["billing", "delivery", "technical"], count)
    a, b, c = ((tmp_path / name / "dev.spacy").read_bytes() for name in "abc")
    assert a == b != c
    han("convert", SAMPLES / "tickets.csv", tmp_path / "a", "--test", 0)
    assert sorted(path.name for path in (tmp_path / "a").glob("*.spacy")) == ["dev.spacy", "train.spacy"]


@given(st.lists(st.tuples(st.sampled_from("abcdefghij"), st.booleans()), min_size=10), st.integers(0, 9))
def test_copies_stay_together_while_every_part_is_filled(copies, seed):
    texts = [f"text {i}" for i in range(20)] + [
        f"TEXT  {ord(c) % 10}" if odd else f"text {ord(c) % 10}" for c, odd in copies
    ]
    parts = Splitter(list(map(fingerprint, texts)), [["x"]] * len(texts)).hold_out({"dev": 0.3, "test": 0.2}, seed)
    places = {(text.split()[1], part) for text, part in zip(texts, parts, strict=True)}
    assert len(places) == 20 and set(parts) == {"train", "dev", "test"}


def test_convert_merges_spellings_and_reports(tmp_path):
    rows = ["one,Good", "two, good. ", "three,Good", "four,1.0", "five,1", "one,1", ",Good", "six,"]
    (tmp_path / "a.csv").write_text("\n".join(["text,label", *rows]))
    output = han("convert", tmp_path / "a.csv", tmp_path, "--dev", 0, "--test", 0)
    assert [doc.cats["Good"] for doc in docs_in(tmp_path / "train.spacy")] == [1, 1, 1, 0, 0, 0]
    for line in ("2 labels", "no text: 1 (row 8)", "no label: 1 (row 9)", "text: 1 (row 7)", "labels: 2 (rows 2, 7)"):
        assert line in output


def test_a_blank_flag_is_unknown_only_where_the_file_has_zeros(tmp_path):
    for last, expected in ("", {"a": 1, "b": 0}), ("0", {"a": 1}):
        (tmp_path / "a.csv").write_text(f"text,a,b\none,1,\ntwo,1,1\nthree,{last},1\n")
        han("convert", tmp_path / "a.csv", tmp_path, "--dev", 0, "--test", 0)
        assert docs_in(tmp_path / "train.spacy")[0].cats == expected


def test_a_dev_file_without_zeros_is_not_judged_by_the_training_file(tmp_path):
    (tmp_path / "train.csv").write_text("text,a,b\none,1,0\ntwo,1,1\n")
    (tmp_path / "dev.csv").write_text("text,a,b\nthree,1,\nfour,,1\n")
    han("convert", tmp_path / "train.csv", tmp_path, "--dev", tmp_path / "dev.csv", "--test", 0)
    assert docs_in(tmp_path / "dev.spacy")[0].cats == {"a": 1, "b": 0}


def test_convert_warns_and_refuses(tmp_path):
    assert "--lang zh" in han("convert", SAMPLES / "reviews-zh.csv", tmp_path)
    assert "would replace" in han("convert", tmp_path / "train.spacy", tmp_path, fails=True)
    for flags, message in [
        (["--dev", 0.6, "--test", 0.5], "nothing to train on"),
        (["--dev", 10], "not a share"),
        (["--label-column", "id"], "90 different labels"),
        (["--lang", "english"], "no language"),
        (["--dev", "missing.csv"], "does not exist"),
    ]:
        assert message in han("convert", SAMPLES / "tickets.csv", tmp_path, *flags, fails=True)


def test_given_tokens_and_sentences_reach_the_model(tmp_path):
    han("convert", INPUTS / "reviews.txt.ss", tmp_path, "--dev", 0, "--test", 0)
    han("convert", tmp_path / "train.spacy", tmp_path / "again", "--dev", 0, "--test", 0)
    for folder in tmp_path, tmp_path / "again":
        docs = [example.predicted for example in DocBinCorpus(folder / "train.spacy")(shipped())]
        assert [len(list(doc.sents)) for doc in docs] == [3, 2, 1] and docs[0][8].text == "-lrb-"
        assert list(docs[0].cats) == ["1", "6", "10"]
    nlp = spacy_han.train(INPUTS / "reviews.txt.ss", config="han-paper", dev=0, overrides=FOLDED)
    assert [len(nlp(doc)._.attention_sents) for doc in docs] == [3, 2, 1]
    assert len(set(features_of(nlp, docs[0])["ids"].values.tolist())) == len({token.lower_ for token in docs[0]})


def test_other_docbins_are_tokenised_as_the_pipeline_would(tmp_path):
    DocBin(docs=[spacy.blank("en")("thin.<br />The")]).to_disk(tmp_path / "a.spacy")
    (example,) = DocBinCorpus(tmp_path / "a.spacy")(shipped())
    assert [token.text for token in example.predicted] == ["thin", ".", "<br />", "The"]


def test_another_docbins_text_past_the_limit_is_named(tmp_path):
    nlp = spacy.blank("en")
    DocBin(docs=[Doc(nlp.vocab, words=[word]) for word in ("a", "a" * 1_000_001)]).to_disk(tmp_path / "a.spacy")
    assert "a.spacy, row 2" in han("vectors", tmp_path / "a.spacy", tmp_path / "out", fails=True)
    assert [path.name for path in tmp_path.iterdir()] == ["a.spacy"]


def test_shards_mix_a_sorted_file_and_stream_it_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(convert, "_MAX_TOKENS_PER_FILE", 4000)
    monkeypatch.setattr(convert, "_TOKENS_PER_SHARD", 1000)
    srsly.write_jsonl(tmp_path / "a.jsonl", ({"text": f"text {i}", "label": "abc"[i // 100]} for i in range(300)))
    han("convert", tmp_path / "a.jsonl", tmp_path, "--dev", 0, "--test", 0)
    corpus, nlp = DocBinCorpus(tmp_path / "train.spacy", shuffle=True), shipped()
    assert len(corpus.files) == 9 and survey(nlp, corpus).labels == ["a", "b", "c"]
    assert len({max(doc.cats, key=doc.cats.get) for doc in docs_in(corpus.files[0])}) == 3
    first, second = ([example.text for example in corpus(nlp)] for _ in range(2))
    assert first != second and sorted(first) == sorted(second) == sorted(f"text {i}" for i in range(300))


def test_word2vec_is_seeded_and_keeps_odd_tokens(tmp_path):
    (tmp_path / "a.txt").write_text("Good film<br />really\n" * 20 + "word " * 10_050 + "last")
    for name in "ab":
        han("vectors", tmp_path / "a.txt", tmp_path / name, "--width", 8, "--config", "han-paper")
    a, b = (spacy.load(tmp_path / name).vocab for name in "ab")
    assert all(map(a.has_vector, ["good", "<br />", "last"])) and a.vectors.shape == (6, 8)
    np.testing.assert_array_equal(a.vectors.data, b.vectors.data)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "config.cfg").touch()
    assert "would be lost" in han("vectors", tmp_path / "a.txt", tmp_path / "mine", fails=True)


def test_vector_files(tmp_path):
    vectors = pytest.importorskip("gensim.models").KeyedVectors(2)
    vectors.add_vectors(["good", "bad"], [[1, 2], [3, 4]])
    vectors.save_word2vec_format(str(tmp_path / "w.bin"), binary=True)
    vectors.save_word2vec_format(str(tmp_path / "w.vec.gz"))
    (tmp_path / "glove.txt").write_bytes(b"good 1 2\r\n. . . 5 6\r\nbad 3 4 \r\n")
    for name in "w.bin", "w.vec.gz", "glove.txt":
        save_vectors("en", read_vectors(tmp_path / name), tmp_path / "out", Outputs("test", force=False))
        assert spacy.load(read_vectors(tmp_path / "out")).vocab["bad"].vector.tolist() == [3, 4]


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.txt", "a 1 2\nb 1\n", "line 2"),
        ("a.txt", "a 1 nan\n", "line 1"),
        ("a.bin", "2 3\nx", "binary"),
        ("a.kv", "", "pickle"),
    ],
)
def test_bad_vector_files(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(HanError, match=message):
        read_vectors(tmp_path / name)
