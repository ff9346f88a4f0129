"""Blank pipelines with our tokenizer, and random texts to give them."""

import spacy
from hypothesis import strategies as st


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
