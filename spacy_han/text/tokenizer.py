"""Tokenizers like spaCy's, with two cures: `<br />` is one token, and a run of symbols cannot stall them."""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
import srsly
from spacy.attrs import NORM, ORTH, SPACY
from spacy.lang.zh import ChineseTokenizer, Segmenter
from spacy.language import Language
from spacy.tokenizer import Tokenizer
from spacy.tokens import Doc
from spacy.training import Example
from spacy.util import registry
from spacy.vocab import Vocab

from .. import migrations
from ..errors import HanError, require_extra
from .tokens import check_text, with_text
from .zones import ZoneGuard

_MATCHERS = "prefix_search", "suffix_search", "infix_finditer", "token_match", "url_match"
_BR = r"[bB][rR]\s?/?>"
_SYMBOL = rf"(?:[^\w\s<]|_|<(?!{_BR}))"
# `<br />`, or 16 or more symbols. Matching the first character on its own lets the search skip over words.
_WHOLE = re.compile(rf"([^a-zA-Z0-9\s](?:(?<=<){_BR}|(?<![^\W_]){_SYMBOL}{{15,}}+))")
# spaCy strips punctuation one mark at a time, searching the whole stretch each time, so a long one is cut.
_LONGEST = 400
_AFTER_LONGEST = re.compile(rf"(\S{{{_LONGEST}}})(?=\S)")
_EMOJI = "\u2300-\u23ff\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff"
_EMOJI_OR_REST = re.compile(f"[{_EMOJI}]|[^{_EMOJI}]+")
_CHARACTER = re.compile(rf"(\s+|<{_BR}|.)( ?)", re.DOTALL)


def _has_long_stretch(text: str) -> bool:
    return len(text) > _LONGEST and max(map(len, text.split()), default=0) > _LONGEST


def _cut(text: str) -> list[str]:
    """Return the text in parts, none of which has more than `_LONGEST` characters in a row without whitespace."""
    if not _has_long_stretch(text):
        return [text] if text else []
    ends = [0, *(match.end() for match in _AFTER_LONGEST.finditer(text)), len(text)]
    return [text[start:end] for start, end in pairwise(ends)]


class WordTokenizer(ZoneGuard, Tokenizer):  # type: ignore[misc]
    """A tokenizer that keeps `<br />` and long runs of symbols whole, and cuts the rest by the language's rules."""

    split_emoji = False
    follows_its_file = False
    """True if the config leaves `split_emoji` open, so that a saved tokenizer's file sets it."""

    @cached_property
    def _by_rules(self) -> Tokenizer:
        """Return a stock tokenizer with the language's rules.

        It is made on first use: preparing the special cases takes a tenth of a second, and `predict` makes no Docs.
        """
        rules = {text: rule for text, rule in (self.rules or {}).items() if len(text.split()) < 2}  # type: ignore[attr-defined]
        matchers = {name: getattr(self, name) for name in _MATCHERS}
        return Tokenizer(self.vocab, rules, **matchers, max_cache_size=100_000)  # type: ignore[call-arg]

    @contextmanager
    def memory_zone(self, mem: Any = None) -> Iterator[Any]:
        """Open a memory zone. Special cases that are prepared in it point at its words, so they are dropped with it."""
        was_prepared = "_by_rules" in self.__dict__
        try:
            with super().memory_zone(mem) as memory:
                yield memory
        finally:
            if not was_prepared:
                self.__dict__.pop("_by_rules", None)

    def __call__(self, text: str) -> Doc:
        self.check_zone()
        check_text(text)
        return with_text(self._split(text), text)

    def _split(self, text: str) -> Doc:
        # The parts at odd indexes are the matches: a `<br />`, or a long run of symbols.
        parts = _WHOLE.split(text)
        if len(parts) == 1 and not _has_long_stretch(text):
            return self._by_rules(text)
        if self.split_emoji:
            parts = [
                piece for i, part in enumerate(parts) for piece in (_EMOJI_OR_REST.findall(part) if i % 2 else [part])
            ]
        # Each table has a row of ORTH, SPACY and NORM for each token.
        tables: list[np.ndarray] = []
        for part in parts:
            if _WHOLE.fullmatch(part):
                tables.append(np.array([[self.vocab[part].orth, 0, 0]], np.uint64))
                continue
            if tables and part.startswith(" "):  # The space belongs to the token before.
                tables[-1][-1, 1] = 1
                part = part[1:]
            tables += [self._by_rules(stretch).to_array([ORTH, SPACY, NORM]) for stretch in _cut(part)]
        orths, spaces, norms = np.concatenate(tables).T
        return Doc(self.vocab, words=orths.tolist(), spaces=spaces.astype(bool).tolist()).from_array([NORM], norms)

    def to_bytes(self, *, exclude: Iterable[str] = ()) -> bytes:
        stored: Any = srsly.msgpack_loads(super().to_bytes(exclude=exclude))
        return srsly.msgpack_dumps(stored | {"split_emoji": self.split_emoji})

    def from_bytes(self, bytes_data: bytes, *, exclude: Iterable[str] = ()) -> "WordTokenizer":
        if self.follows_its_file:
            stored: Any = srsly.msgpack_loads(bytes_data)
            self.split_emoji = migrations.upgrade_tokenizer(stored)["split_emoji"]
        return super().from_bytes(bytes_data, exclude=exclude)

    def __reduce__(self) -> tuple:
        return EmojiTokenizer if self.split_emoji else WordTokenizer, super().__reduce__()[1]

    # New rules make `_by_rules` stale.
    def __setattr__(self, name: str, value: Any) -> None:
        self.__dict__.pop("_by_rules", None)
        super().__setattr__(name, value)

    def add_special_case(self, string: str, substrings: Any) -> None:
        self.__dict__.pop("_by_rules", None)
        super().add_special_case(string, substrings)

    def _load_special_cases(self, special_cases: Any) -> None:
        """Store the special cases unprepared. Only `_by_rules` applies them, and preparing them slows every load."""
        if special_cases:
            self.rules.update(sorted(special_cases.items()))  # type: ignore[attr-defined]

    def score(self, examples: Iterable[Example], **kwargs: Any) -> dict[str, Any]:
        return super().score(_worth_aligning(examples), **kwargs)


class EmojiTokenizer(WordTokenizer):
    """A `WordTokenizer` for which each emoji in a long run of symbols is a token, as it is in a short run."""

    split_emoji = True


class CharacterTokenizer(ZoneGuard, ChineseTokenizer):
    """A faster form of spaCy's "char" segmenter for Chinese."""

    def __call__(self, text: str) -> Doc:
        self.check_zone()
        check_text(text)
        pairs = _CHARACTER.findall(text)
        doc = Doc(self.vocab, words=[word for word, _ in pairs], spaces=[bool(space) for _, space in pairs])
        return with_text(doc, text)

    def __reduce__(self) -> tuple:
        return type(self), (self.vocab,)

    def score(self, examples: Iterable[Example]) -> dict[str, Any]:
        return super().score(_worth_aligning(examples))


class JiebaTokenizer(ZoneGuard, ChineseTokenizer):
    """A jieba tokenizer that can be pickled. spaCy's own cannot, because it holds the jieba module."""

    def __init__(self, vocab: Vocab) -> None:
        require_extra("jieba", "jieba", "The jieba segmenter")
        import jieba

        jieba.setLogLevel("WARNING")  # It would print four lines about its dictionary.
        super().__init__(vocab, Segmenter.jieba)

    def __call__(self, text: str) -> Doc:
        self.check_zone()
        check_text(text)
        return super().__call__(text)

    def __reduce__(self) -> tuple:
        return type(self), (self.vocab,)


def _worth_aligning(examples: Iterable[Example]) -> list[Example]:
    """Return the examples to score: only the first if no example's two sides differ in their tokens.

    One such example gives the same perfect score as all of them, and at once.
    """
    examples = list(examples)
    same = all(
        np.array_equal(example.predicted.to_array(ORTH), example.reference.to_array(ORTH)) for example in examples
    )
    return examples[:1] if same else examples


def create_tokenizer_v1(segmenter: str | None = None, split_emoji: bool | None = None) -> Callable[[Language], Any]:
    """Build a tokenizer that gives spaCy's tokens for the pipeline's language.

    segmenter: For Chinese, "char" or "jieba". For Korean, Thai and Vietnamese, "own" takes the library that spaCy
        uses. None needs no library: it is "char" for Chinese, and spaces and punctuation for those three.
    split_emoji: Whether emoji are split out of a run of 16 or more symbols, which is otherwise one token.
        None is yes, unless a saved tokenizer did not.
    """
    if segmenter not in (None, "char", "jieba", "own"):
        raise HanError(f"nlp.tokenizer.segmenter must be null, 'char', 'jieba' or 'own', but it is {segmenter!r}.")

    def create(nlp: Language) -> Any:
        if nlp.lang == "zh":
            return (JiebaTokenizer if segmenter == "jieba" else CharacterTokenizer)(nlp.vocab)
        if nlp.lang == "ja":
            from .japanese import JapaneseTokenizer

            return JapaneseTokenizer(nlp.vocab)
        default = nlp.default_config["nlp"]["tokenizer"]
        if default["@tokenizers"] != "spacy.Tokenizer.v1" and segmenter is not None:
            return registry.resolve({"tokenizer": default})["tokenizer"](nlp)
        create_stock = registry.tokenizers.get("spacy.Tokenizer.v1")()
        # Only its patterns are wanted, and loading special cases takes a tenth of a second.
        defaults = type("Defaults", (nlp.Defaults,), {"tokenizer_exceptions": {}})
        stock = create_stock(SimpleNamespace(vocab=nlp.vocab, Defaults=defaults))
        rules = nlp.Defaults.tokenizer_exceptions, *(getattr(stock, name) for name in _MATCHERS)
        tokenizer = (WordTokenizer if split_emoji is False else EmojiTokenizer)(nlp.vocab, *rules)
        tokenizer.follows_its_file = split_emoji is None
        return tokenizer

    return create


def tokenizer_name(nlp: Language) -> str:
    """Return a name that is equal for pipelines that tokenise alike. Its checksum covers rules changed by code."""
    tokenizer: Any = nlp.tokenizer
    rules = b""
    if isinstance(tokenizer, Tokenizer):
        patterns = [getattr(getattr(tokenizer, name), "__self__", None) for name in _MATCHERS]
        rules = repr([tokenizer.rules, *(getattr(pattern, "pattern", pattern) for pattern in patterns)]).encode()  # type: ignore
    settings = nlp.config["nlp"]["tokenizer"]
    kind = type(tokenizer).__name__.replace("Jieba", "Chinese")
    return " ".join(
        [
            str(nlp.lang),
            *(str(settings[key]) for key in sorted(settings)),
            f"{zlib.crc32(kind.encode() + rules):08x}",
        ]
    )
