"""Our tokenizer, against spaCy's own."""

import pickle

import pytest
import spacy
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenized import OURS, STOCK, shipped, texts

from spacy_han.errors import HanError
from spacy_han.training.recipes import blank_pipeline, load_config


@settings(max_examples=200)
@given(
    st.sampled_from(["", '"', "("]),
    st.sampled_from([*"aAsm", "im", "Mr", "US", "xD", "word", "cannot"]),
    st.sampled_from([*'.,!?;:)"', ""]),
)
def test_special_cases_apply_as_in_spacy(before, word, after):
    ours, stock = ([(t.text, t.norm_) for t in nlp["en"](before + word + after)] for nlp in (OURS, STOCK))
    assert ours == stock


@given(st.lists(texts, max_size=8), st.sampled_from(["en", "zh"]))
def test_tokens_are_spacys_own(batch, lang):
    for text in batch:
        ours, stock = ([(t.text, t.whitespace_, t.norm_) for t in nlp[lang](text)] for nlp in (OURS, STOCK))
        assert ours == stock


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"aZs5.,-'’/:+°$%)…é😋", "km", "US$", "'s", "°C"]), max_size=7).map("".join))
def test_the_text_beside_a_whole_token_is_split_as_spacy_splits_it(piece):
    stock = [token.text for token in STOCK["en"](piece)]
    assert [token.text for token in OURS["en"](f"{piece}<br />{piece}")] == [*stock, "<br />", *stock]


def test_a_languages_changed_rules_apply(monkeypatch):
    english = spacy.util.get_lang_class("en").Defaults
    monkeypatch.setattr(english, "suffixes", [*english.suffixes, "ish"])
    assert [token.text for token in blank_pipeline(load_config("han", None, {}))("greenish")] == ["green", "ish"]


@given(st.text(st.characters(codec="utf-8")), st.sampled_from(["en", "zh"]))
def test_the_text_is_never_changed(text, lang):
    assert OURS[lang](text).text == text


def test_words_beside_a_break_stay_words():
    assert [token.text for token in OURS["en"]("thin.<br /><br />The<br/>end")] == [
        *("thin", ".", "<br />", "<br />", "The", "<br/>", "end")
    ]


@pytest.mark.parametrize("unit", ["!", "!?", "'s", "<", "_!", "(a", "😋"])
def test_the_quadratic_rules_see_only_short_pieces(unit):
    nlp, seen = shipped("en"), []
    search = nlp.tokenizer.suffix_search
    nlp.tokenizer.suffix_search = lambda piece: seen.append(len(piece)) or search(piece)
    assert nlp("word " + unit * 20_000).text == "word " + unit * 20_000
    assert max(seen) <= 400


def test_the_cache_follows_new_rules_zones_and_pickling():
    nlp = shipped("en")
    assert len(nlp("gimme")) == 1
    nlp.tokenizer.add_special_case("gimme", [{"ORTH": "gim"}, {"ORTH": "me"}])
    assert len(nlp("gimme")) == len(pickle.loads(pickle.dumps(nlp))("gimme")) == 2
    for _ in range(2):
        with nlp.memory_zone():
            assert nlp("zyzzyva, gimme").text == "zyzzyva, gimme"
    assert "zyzzyva" not in nlp.vocab.strings and nlp("zyzzyva, gimme")[0].text == "zyzzyva"


@pytest.mark.parametrize("lang, segmenter", [("en", "char"), ("zh", "char"), ("zh", "jieba")])
def test_half_of_a_surrogate_pair_is_named(lang, segmenter):
    with pytest.raises(HanError, match="Character 2 of the text is half of a surrogate pair"):
        shipped(lang, segmenter)("好的\ud83d")
