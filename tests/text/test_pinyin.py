"""Pinyin, and Chinese characters and words."""

import random

import numpy as np
import pypinyin
import pytest
import srsly
from helpers import FLAT, INPUTS, add_classifier, train
from hypothesis import given
from hypothesis import strategies as st
from pypinyin.constants import PHRASES_DICT
from spacy.tokens import Doc
from tokenized import OURS, shipped

from spacy_han.text.characters import read_characters
from spacy_han.text.pinyin import simplify
from spacy_han.text.script import syllables
from spacy_han.text.tokens import Tokens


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
