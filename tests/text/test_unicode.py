"""A text gets the same answer in every Unicode form, and in every language with no further library."""

import sys
import unicodedata

import numpy as np
import pytest
import spacy
from helpers import FAST, make_rows, module_of, scores
from hypothesis import given
from hypothesis import strategies as st

import spacy_han
from spacy_han.exporting.session import open_session, run_session
from spacy_han.io.label_files import describe_labels
from spacy_han.text.own_tokens import OwnTokens
from spacy_han.text.script import INSTALLED

WORDS = {"superb": "최고", "awful": "été", "film": "영화"}
LETTERS = st.characters(categories=["L", "Nd", "P", "Zs"]).filter(
    lambda one: unicodedata.ucd_3_2_0.category(one) != "Cn"
)


def forms(text):
    wide = "".join(chr(ord(one) + 0xFEE0) if "!" <= one <= "~" else one for one in text)
    return [
        *(unicodedata.normalize(form, text) for form in ("NFD", "NFKC")),
        wide,
        "\xad".join(text),
        "\u200b".join(text),
    ]


@pytest.fixture(scope="module")
def korean():
    rows = [(" ".join(WORDS.get(word, word) for word in text.split()), label) for text, (label,) in make_rows("en", 80)]
    return spacy_han.train(rows, lang="ko", overrides=FAST)


@given(st.text(LETTERS, min_size=1))
def test_every_form_gives_the_same_tokens(text):
    assert len({OwnTokens.of_texts([own]).lower.tobytes() for own in [text, *forms(text)]}) == 1


def test_the_pipeline_and_the_graph_agree_on_every_form_and_point_into_it(korean, tmp_path):
    text = "the 영화 was 최고 today."
    spacy_han.export(korean, tmp_path / "a.onnx")
    for own in forms(text):
        doc, found = korean(own), run_session(open_session(tmp_path / "a.onnx"), [own])
        np.testing.assert_allclose([scores(doc), found["scores"][0]], [scores(korean(text))] * 2, atol=1e-5)
        start, end = found["spans"][3]
        assert OwnTokens.of_texts([own.encode()[start:end].decode()]).texts().tolist() == ["최고"]
        assert doc.text == own and doc._.attention.sum() == pytest.approx(1)
    assert korean(text).cats["pos"] > 0.5 and korean("\u200b\xad")._.attention.sum() == pytest.approx(1)


@pytest.mark.parametrize("lang", ["th", "vi"])
def test_a_language_needs_no_segmenter(lang, tmp_path):
    spacy_han.train(make_rows("en", 40), lang=lang, overrides=FAST).to_disk(tmp_path)
    assert spacy.load(tmp_path)("a superb film").cats["pos"] > 0.5


@pytest.mark.parametrize("config", ["bilstm", "bilstm-classic"])
def test_a_chinese_model_keeps_its_tables(config, tmp_path, monkeypatch):
    overrides = {name: value for name, value in FAST.items() if "folds" not in name}
    nlp, text = spacy_han.train(make_rows("zh", 40), config=config, overrides=overrides), "這家銀行的房間好"
    nlp.to_disk(tmp_path)
    monkeypatch.setitem(sys.modules, "spacy_han.text.pinyin", None)
    monkeypatch.delattr("spacy_han.text.pinyin")
    loaded = spacy.load(tmp_path)
    assert loaded(text).cats == nlp(text).cats and module_of(loaded).script is not INSTALLED


def test_a_name_that_looks_like_a_code_is_a_name_beside_others():
    assert describe_labels(["w2", "1099", "c#", "invoice", "LABEL_1"], {}) == ["w2", "1099", "c#", "invoice", ""]
    assert describe_labels(["w2", "w4"], {}) == ["w2", "w4"] and describe_labels(["0", "1"], {"1": "yes"}) == [
        "",
        "yes",
    ]
