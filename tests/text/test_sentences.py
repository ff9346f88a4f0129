"""Where a sentence ends."""

import pytest
import srsly
from helpers import INPUTS
from hypothesis import given
from hypothesis import strategies as st
from spacy.tokens import Doc
from tokenized import OURS, shipped, texts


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
