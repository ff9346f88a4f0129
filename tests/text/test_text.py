"""Tokens, sentences, pinyin and n-grams."""

import pickle
import random
from collections import Counter

import numpy as np
import pypinyin
import pytest
import spacy
import srsly
from helpers import FLAT, INPUTS, add_classifier, train
from hypothesis import given, settings
from hypothesis import strategies as st
from pypinyin.constants import PHRASES_DICT
from spacy.tokens import Doc

from spacy_han._util.hashing import Lookup
from spacy_han.text.characters import read_characters
from spacy_han.text.ngrams import Counted, Weighting, choose_ngrams, ngram_keys, ngram_scales, tfidf, weigh_ngrams
from spacy_han.text.own_tokens import OwnTokens
from spacy_han.text.pinyin import simplify
from spacy_han.text.script import syllables
from spacy_han.text.tokens import Tokens
from spacy_han.training.recipes import blank_pipeline, load_config


def shipped(lang, segmenter="char"):
    tokenizer = {"@tokenizers": "spacy-han.Tokenizer.v1", "segmenter": segmenter}
    nlp = spacy.blank(lang, config={"nlp": {"tokenizer": tokenizer}})
    nlp.add_pipe("han_sentencizer")
    return nlp


OURS, STOCK = ({lang: shipped(lang) for lang in ("en", "zh")}, {lang: spacy.blank(lang) for lang in ("en", "zh")})
FRAGMENTS = [
    "don't",
    "Dr.",
    "e.g.",
    " ",
    " ",
    "  ",
    "\n",
    "\n\n",
    "\t",
    ".",
    "!",
    '"',
    "(a)",
    "3.5",
    "好",
    "。",
    "”",
    "a-b",
]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join)


def sentences(doc):
    return [sentence.text.strip() for sentence in doc.sents]


MORE_SENTENCES = [
    {
        "lang": "en",
        "text": '\n\nHe said "go." (She went.) Then... nothing',
        "sentences": ['He said "go."', "(She went.)", "Then... nothing"],
    },
    {"lang": "en", "text": "Hi\r\n\r\nBye<BR>Now", "sentences": ["Hi", "Bye<BR>", "Now"]},
    {"lang": "zh", "text": '好。"不好。"行', "sentences": ["好。", '"不好。"', "行"]},
]


@pytest.mark.parametrize("row", [*srsly.read_jsonl(INPUTS / "sentences.jsonl"), *MORE_SENTENCES], ids=str)
def test_the_sentence_rule(row):
    assert sentences(OURS[row["lang"]](row["text"])) == row["sentences"]
    if row["lang"] == "zh":
        assert sentences(shipped("zh", "jieba")(row["text"])) == row["sentences"]


@given(st.lists(texts, max_size=5), st.sampled_from(["en", "zh"]))
def test_sentences_do_not_depend_on_the_batch(batch, lang):
    assert [sentences(doc) for doc in OURS[lang].pipe(batch)] == [sentences(OURS[lang](text)) for text in batch]


def test_given_boundaries_stay():
    doc = Doc(OURS["en"].vocab, words=["a", ".", "b", "c"], sent_starts=[True, False, False, True])
    assert sentences(OURS["en"](doc)) == ["a . b", "c"]


@settings(max_examples=200)
@given(
    st.sampled_from(["", '"', "("]),
    st.sampled_from([*"aAsm", "im", "Mr", "US", "xD", "word", "cannot"]),
    st.sampled_from([*'.,!?;:)"', ""]),
)
def test_plain_words_skip_the_rules_with_the_same_tokens(before, word, after):
    ours, stock = ([(t.text, t.norm_) for t in nlp["en"](before + word + after)] for nlp in (OURS, STOCK))
    assert ours == stock


@given(st.lists(texts, max_size=8), st.sampled_from(["en", "zh"]))
def test_tokens_are_spacys_own(batch, lang):
    for text in batch:
        ours, stock = ([(t.text, t.whitespace_, t.norm_) for t in nlp[lang](text)] for nlp in (OURS, STOCK))
        assert ours == stock


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"aZs5.,-'’/:+°$%)…é😋", "km", "US$", "'s", "°C"]), max_size=7).map("".join))
def test_the_shortcut_in_the_english_rules_changes_no_match(piece):
    def matches(tokenizer):
        return [match and match.span() for match in (tokenizer.suffix_search(piece), *tokenizer.infix_finditer(piece))]

    assert matches(OURS["en"].tokenizer) == matches(STOCK["en"].tokenizer)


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


@pytest.mark.parametrize("row", list(srsly.read_jsonl(INPUTS / "pinyin.jsonl")), ids=str)
def test_pinyin(row):
    assert [syllable or "_" for syllable in syllables(row["text"])] == row["pinyin"]


@pytest.mark.parametrize("tones", [False, True])
def test_pinyin_is_pypinyins(tones):
    rng, phrases = random.Random(0), sorted(PHRASES_DICT)
    text = simplify("".join(rng.choice(phrases)[rng.randrange(2) :] + rng.choice(["", "", "，a"]) for _ in range(1500)))
    style = pypinyin.Style.TONE3 if tones else pypinyin.Style.NORMAL
    expected = pypinyin.lazy_pinyin(text, style, errors=lambda run: [""] * len(run), neutral_tone_with_five=True)
    assert (
        np.mean([ours == theirs.lstrip("5") for ours, theirs in zip(syllables(text, tones), expected, strict=True)])
        > 0.999
    )


@given(st.text())
def test_one_syllable_slot_a_character(text):
    assert len(syllables(text)) == len(text)


def test_a_phrase_does_not_span_documents():
    def keys(*batch):
        return read_characters(Tokens.of(list(map(OURS["zh"], batch))), pinyin=True).syllables.tolist()

    assert keys("银", "行") == keys("银") + keys("行") != keys("银行")


def test_a_words_attention_is_the_sum_over_its_characters(trained):
    for nlp in trained("flat"), trained("flat-sequence"):
        characters, words = nlp("这家酒店很好"), nlp(Doc(nlp.vocab, words=["这家", "酒店", "很", "好"]))
        np.testing.assert_allclose(words._.attention, np.add.reduceat(characters._.attention, [0, 2, 4, 5]), atol=1e-6)


def test_traditional_script_scores_as_simplified(trained):
    assert trained("flat")("這家酒店的房間好").cats == trained("flat")("这家酒店的房间好").cats


def test_jieba_and_pretrained_character_vectors():
    nlp = shipped("zh", "jieba")
    nlp.vocab.set_vector("好", np.arange(12, dtype="f"))
    nlp.vocab.set_vector("酒店", np.ones(12, dtype="f"))
    pipe = add_classifier(nlp, FLAT)
    assert train(nlp, steps=0)("这家酒店好")[1].text == "酒店"
    assert pipe.model.shims[0].module.embedding.characters.weight[-1].tolist() == list(range(12))


@given(st.sets(st.integers(0, 2**64 - 1), max_size=50), st.lists(st.integers(0, 2**64 - 1), max_size=5))
def test_lookup(keys, others):
    lookup = Lookup(np.array(list(keys), dtype=np.uint64), spare=3)
    assert lookup(lookup.keys).tolist() == list(range(3, 3 + len(keys)))
    assert all(0 <= row < 3 for row in lookup(np.array([k for k in others if k not in keys], dtype=np.uint64)))


def test_ngram_weights_and_their_bound():
    tokens = Tokens.of([OURS["en"](text) for text in ("a b\na b c", "c d", " ")])
    counted, targets = Counted([tokens], "word", 2), np.array([[1, 0], [0, 1], [0, 1]], dtype="f")
    assert len(choose_ngrams([counted], most=3)) == 3
    keys = choose_ngrams([counted], most=100)
    assert len(keys) == len(["a", "b", "c", "d", " ", "a b", "b a", "b c", "c d"])
    scales = ngram_scales(keys, [counted.matrix(Lookup(keys, 1))], targets, Weighting(0.75, 0.6, 0.7))
    found, (_, documents) = ngram_keys(tokens, "word", 2)
    rows = Lookup(keys, 1).small_rows(found)
    rows, values = (documents.split(array)[0].ravel() for array in (rows, weigh_ngrams(rows, scales, documents, 1.0)))
    expected = np.zeros(len(scales))
    for row, count in Counter(rows.tolist()).items():
        expected[row] = (1 + np.log(count)) * scales[row]
    np.testing.assert_allclose(np.bincount(rows, values, len(scales)), expected / np.linalg.norm(expected), atol=1e-6)


def test_tfidf_has_one_entry_for_all_of_a_texts_unknown_ngrams():
    vectors = tfidf([OwnTokens.of_texts(["a b c d e f g", "a h i j k l m"])], 1)
    assert vectors.nnz <= 4 and np.allclose((vectors @ vectors.T).diagonal(), 1)
