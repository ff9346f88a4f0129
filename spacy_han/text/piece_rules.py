"""Splits the pieces that the cache lacks, as spaCy's rules would, but keeps `<br />` and runs of symbols whole."""

import re
import struct
import zlib
from collections.abc import Callable
from typing import Any

from spacy.tokenizer import Tokenizer
from spacy.vocab import Vocab

from .piece_cache import COLUMNS

_BR = r"[bB][rR]\s?/?>"
_SYMBOL = rf"(?:[^\w\s<]|_|<(?!{_BR}))"
# `<br />`, or 16 or more symbols. Matching the first character on its own lets the search skip over words.
# spaCy strips punctuation one mark at a time, searching the whole piece each time, so pieces must be short.
_WHOLE = re.compile(rf"([^a-zA-Z0-9\s](?:(?<=<){_BR}|(?<![^\W_]){_SYMBOL}{{15,}}+))")
_LONGEST = 400
_SHORT = re.compile(f".{{1,{_LONGEST}}}")
_EMOJI = "\u2300-\u23ff\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff"
EMOJI_OR_REST = re.compile(f"[{_EMOJI}]|[^{_EMOJI}]+")
_SEPARATOR = "\x1f"  # Whitespace that is no special case.
MATCHERS = ("prefix_search", "suffix_search", "infix_finditer", "token_match", "url_match")
# No English suffix or infix starts with a letter, except a unit after a digit. Testing that first spares
# most characters the long list of rules. It holds only for spaCy's own two lists, known by their checksums.
_ENGLISH_BREAK = r"(?=[^a-zA-Z]|(?<=[0-9]))"
_ENGLISH_RULES = (0x4FC890A6, 0xD5404C4A)
_ENGLISH_PREFIXES = 0xEA2FFD86
# By those rules, each group is a token unless a special case applies. Most new pieces have this form.
_PLAIN = re.compile(r"""(["(]?)([A-Za-z]{1,50})([,!?;:)"]|(?<=[a-z])\.|)""")
_ROW = struct.Struct(f"={len(COLUMNS)}Q")


def whole_token(vocab: Vocab, word: str) -> bytes:
    return _ROW.pack(vocab.strings.add(word), 0)


class RuleSplitter:
    def __init__(
        self, rules: Any, matchers: dict[str, Any], split_run: Callable[[str], list[str]], vocab: Vocab
    ) -> None:
        """`matchers` has each of `MATCHERS`. `split_run` parts a long run of symbols."""
        self.vocab = vocab
        self._rules = rules or {}
        self._split_run = split_run
        prefixes, suffixes, infixes = (_pattern(matchers[name]) for name in MATCHERS[:3])
        self._english = (
            zlib.crc32(prefixes.encode()) == _ENGLISH_PREFIXES
            and all(one.startswith(_ENGLISH_BREAK) for one in (suffixes, infixes))
            and matchers["token_match"] is None
        )
        self._tokenizer = Tokenizer(vocab, rules, **matchers, max_cache_size=100_000)  # type: ignore[call-arg]
        self._marks = {"": b""} | {mark: whole_token(vocab, mark) for mark in '"(),!?;:.' if mark not in self._rules}

    def __call__(self, pieces: list[str]) -> list[bytes]:
        found = [self._english and self._plain(piece) or self._unusual(piece) for piece in pieces]
        by_rules = iter(self._by_rules([piece for piece, own in zip(pieces, found) if not own]))
        return [own or next(by_rules) for own in found]

    def _plain(self, piece: str) -> bytes | None:
        if not (match := _PLAIN.fullmatch(piece)):
            return None
        before, word, after = match.groups()
        rules = self._rules
        marks = self._marks
        if piece in rules or word in rules or before and (before + word in rules or word + after in rules):
            return None
        return marks[before] + whole_token(self.vocab, word) + marks[after] if {before, after} <= marks.keys() else None

    def _unusual(self, piece: str) -> bytes | None:
        if piece.isspace() or piece[0] == "<" and len(piece) < 16 and _WHOLE.fullmatch(piece):
            return whole_token(self.vocab, piece)
        if len(piece) < 16:
            return None
        parts = [
            short
            for i, part in enumerate(_WHOLE.split(piece))
            for short in (self._split_run(part) if i % 2 else _SHORT.findall(part))
        ]
        if len(parts) == 1 and not _WHOLE.fullmatch(piece):
            return None
        by_rules = iter(self._by_rules([part for part in parts if not _WHOLE.fullmatch(part)]))
        return b"".join(whole_token(self.vocab, part) if _WHOLE.fullmatch(part) else next(by_rules) for part in parts)

    def _by_rules(self, pieces: list[str]) -> list[bytes]:
        """All go through spaCy in one call."""
        if not pieces:
            return []
        table = self._tokenizer(_SEPARATOR.join(pieces)).to_array(COLUMNS)
        return table.tobytes().split(whole_token(self.vocab, _SEPARATOR))


def _pattern(method: Any) -> str:
    return getattr(getattr(method, "__self__", None), "pattern", "")


def gated(method: Any) -> Any:
    """A pattern's bound method, with the same results."""
    if zlib.crc32(_pattern(method).encode()) not in _ENGLISH_RULES:
        return method
    return getattr(re.compile(f"{_ENGLISH_BREAK}(?:{_pattern(method)})"), method.__name__)
