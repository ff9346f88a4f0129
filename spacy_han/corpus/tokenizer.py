"""spaCy's tokens, faster, with two cures: `<br />` is one token, and a run of symbols cannot stall it.

spaCy's tokenizer stops filling its cache at a text's first special case, such as "don't", and so runs its
regular expressions on most words every time. Here each piece of text between spaces is split only once.
"""

import re
import struct
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from spacy.attrs import NORM, ORTH, SPACY
from spacy.lang.zh import ChineseTokenizer, Segmenter
from spacy.language import Language
from spacy.tokenizer import Tokenizer
from spacy.tokens import Doc
from spacy.util import registry
from spacy.vocab import Vocab

from ..errors import HanError, require_extra

_BR = r"[bB][rR]\s?/?>"
_SYMBOL = rf"(?:[^\w\s<]|_|<(?!{_BR}))"
# `<br />`, or 16 or more symbols. Matching the first character on its own lets the search skip over words.
# spaCy strips punctuation one mark at a time, searching the whole piece each time, so pieces must be short.
_WHOLE = re.compile(rf"([^a-zA-Z0-9\s](?:(?<=<){_BR}|(?<![^\W_]){_SYMBOL}{{15,}}+) ?)")
_PIECE = re.compile(r"\S{1,400} ?|\s+")
_CHARACTER = re.compile(rf"(?:<{_BR}|\S) ?|\s+")
_EMOJI = "\u2300-\u23ff\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff"
_EMOJI_OR_REST = re.compile(f"[{_EMOJI}] ?|[^{_EMOJI}]+")
_MAX_CACHED = 150_000
# No English suffix or infix starts with a letter, except a unit after a digit. Testing that first spares
# most characters the long list of rules. It holds only for spaCy's own two lists, known by their checksums.
_ENGLISH_BREAK = r"(?=[^a-zA-Z]|(?<=[0-9]))"
_ENGLISH_RULES = (0x4FC890A6, 0xD5404C4A)


def _pack(vocab: Vocab, piece: str) -> bytes:
    """A piece that is a single token. The cache holds each token as three integers: orth, norm and space."""
    spaced = piece.endswith(" ") and not piece.isspace()
    lexeme = vocab[piece[:-1] if spaced else piece]
    return struct.pack("=3Q", lexeme.orth, lexeme.norm, spaced)


def _make_doc(
    vocab: Vocab, pieces: list[str], cache: dict[str, bytes], split: Callable[[list[str]], dict[str, bytes]]
) -> Doc:
    packed: list[Any] = list(map(cache.get, pieces))
    if None in packed:
        new = split(list(dict.fromkeys(piece for piece, rows in zip(pieces, packed) if rows is None)))
        packed = [rows or new[piece] for piece, rows in zip(pieces, packed)]
        if len(cache) < _MAX_CACHED and not vocab.in_memory_zone:  # type: ignore[attr-defined]
            cache.update(new)  # A memory zone's strings end with it, so its pieces cannot be kept.
    table = np.frombuffer(b"".join(packed), dtype=np.uint64).reshape(-1, 3)
    doc = Doc(vocab, words=table[:, 0].tolist(), spaces=table[:, 2].astype(bool).tolist())
    return doc.from_array([NORM], table[:, 1])  # type: ignore[arg-type]


class WordTokenizer(Tokenizer):
    """A language's own rules, behind the cache."""

    def __call__(self, text: str) -> Doc:
        pieces: list[str] = []
        for i, part in enumerate(_WHOLE.split(text)):
            pieces += self._split_run(part) if i % 2 else _PIECE.findall(part)
        return _make_doc(self.vocab, pieces, self.__dict__.setdefault("_pieces", {}), self._split)

    def _split_run(self, run: str) -> list[str]:
        return [run]

    def _split(self, pieces: list[str]) -> dict[str, bytes]:
        """All new pieces go through spaCy in one call, parted by a kind of whitespace that is no special case."""
        found = {p: _pack(self.vocab, p) for p in pieces if p.isspace() or _WHOLE.fullmatch(p)}
        if words := [piece for piece in pieces if piece not in found]:
            table = Tokenizer.__call__(self, "\x1f".join(words)).to_array([ORTH, NORM, SPACY])
            found.update(zip(words, table.tobytes().split(_pack(self.vocab, "\x1f")), strict=True))
        return found

    # New rules make the cache stale.
    def __setattr__(self, name: str, value: Any) -> None:
        self.__dict__.pop("_pieces", None)
        super().__setattr__(name, value)

    def add_special_case(self, string: str, substrings: Any) -> None:
        self.__dict__.pop("_pieces", None)
        super().add_special_case(string, substrings)

    def score(self, examples: Iterable[Any], **kwargs: Any) -> dict[str, Any]:
        return super().score(_worth_aligning(examples), **kwargs)


class EmojiTokenizer(WordTokenizer):
    """Each emoji in a long run of symbols is a token, as it is in a short run."""

    def _split_run(self, run: str) -> list[str]:
        return _EMOJI_OR_REST.findall(run)


class CharacterTokenizer(ChineseTokenizer):
    """spaCy's "char" segmenter, behind the cache."""

    def __init__(self, vocab: Vocab) -> None:
        super().__init__(vocab, Segmenter.char)
        self._pieces: dict[str, bytes] = {}

    def __call__(self, text: str) -> Doc:
        return _make_doc(self.vocab, _CHARACTER.findall(text), self._pieces, self._split)

    def _split(self, pieces: list[str]) -> dict[str, bytes]:
        return {piece: _pack(self.vocab, piece) for piece in pieces}

    def score(self, examples: Iterable[Any]) -> dict[str, Any]:
        return super().score(_worth_aligning(examples))


def _worth_aligning(examples: Iterable[Any]) -> list[Any]:
    """If no example's two sides differ, one of them gives the same perfect score as all, and at once."""
    examples = list(examples)
    same = all(np.array_equal(eg.predicted.to_array(ORTH), eg.reference.to_array(ORTH)) for eg in examples)
    return examples[:1] if same else examples


def create_tokenizer_v1(segmenter: str = "char", split_emoji: bool = False) -> Callable[[Language], Any]:
    """spaCy's tokens for the pipeline's language, from a cache. A language with its own segmenter keeps it.

    segmenter: For Chinese, "char" or "jieba".
    split_emoji: Whether emoji are split out of a run of 16 or more symbols, which is otherwise one token.
    """
    if segmenter not in ("char", "jieba"):
        raise HanError(f"nlp.tokenizer.segmenter must be 'char' or 'jieba', but it is {segmenter!r}.")

    def create(nlp: Language) -> Any:
        if nlp.lang == "zh" and segmenter == "jieba":
            require_extra("jieba", "jieba", "The jieba segmenter")
            import jieba

            jieba.setLogLevel("WARNING")  # It would print four lines about its dictionary.
            return ChineseTokenizer(nlp.vocab, Segmenter.jieba)
        if nlp.lang == "zh":
            return CharacterTokenizer(nlp.vocab)
        own = registry.resolve({"tokenizer": nlp.default_config["nlp"]["tokenizer"]})["tokenizer"](nlp)
        if type(own) is not Tokenizer:
            return own
        suffixes, infixes = _gated(own.suffix_search), _gated(own.infix_finditer)
        rules = (own.rules, own.prefix_search, suffixes, infixes, own.token_match, own.url_match)
        return (EmojiTokenizer if split_emoji else WordTokenizer)(nlp.vocab, *rules, max_cache_size=_MAX_CACHED)

    return create


def _gated(method: Any) -> Any:
    """A pattern's bound method, with the same results."""
    if method is None or zlib.crc32(method.__self__.pattern.encode()) not in _ENGLISH_RULES:
        return method
    return getattr(re.compile(f"{_ENGLISH_BREAK}(?:{method.__self__.pattern})"), method.__name__)


def tokenizer_name(nlp: Language) -> str:
    """Equal for pipelines that tokenise alike. The checksum covers rules that code has changed."""
    tokenizer: Any = nlp.tokenizer
    rules = b""
    if isinstance(tokenizer, Tokenizer):
        matchers = ("prefix_search", "suffix_search", "infix_finditer", "token_match", "url_match")
        patterns = [getattr(getattr(tokenizer, name), "__self__", None) for name in matchers]
        rules = repr([tokenizer.rules, *(getattr(one, "pattern", one) for one in patterns)]).encode()  # type: ignore
    settings = nlp.config["nlp"]["tokenizer"]
    return " ".join(
        [
            str(nlp.lang),
            *(str(settings[key]) for key in sorted(settings)),
            f"{zlib.crc32(type(tokenizer).__name__.encode() + rules):08x}",
        ]
    )
