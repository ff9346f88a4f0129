"""spaCy's tokens, faster, with two cures: `<br />` is one token, and a run of symbols cannot stall it.

spaCy's tokenizer stops filling its cache at a text's first special case, such as "don't", and so runs its
regular expressions on most words every time. Here each piece of text between spaces is split only once.
"""

import zlib
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import srsly
from spacy.attrs import ORTH
from spacy.lang.zh import ChineseTokenizer, Segmenter
from spacy.language import Language
from spacy.tokenizer import Tokenizer
from spacy.tokens import Doc
from spacy.training import Example
from spacy.util import registry
from spacy.vocab import Vocab

from .. import migrations
from ..errors import HanError, require_extra
from .piece_cache import PieceCache
from .piece_rules import EMOJI_OR_REST, MATCHERS, RuleSplitter, gated, whole_token
from .zones import ZoneGuard


class _Cached(ZoneGuard):
    pieces: PieceCache

    def __call__(self, text: str) -> Doc:
        self.check_zone()
        return self.pieces.doc(self.vocab, text)


class WordTokenizer(_Cached, Tokenizer):  # type: ignore[misc]
    """A language's own rules, behind the cache."""

    split_emoji = False
    follows_its_file = False
    """Whether the config leaves `split_emoji` open."""

    @cached_property
    def pieces(self) -> PieceCache:  # type: ignore[override]
        matchers = {name: getattr(self, name) for name in MATCHERS}
        split_run = EMOJI_OR_REST.findall if self.split_emoji else lambda run: [run]
        return PieceCache(self.vocab, partial(RuleSplitter, self.rules, matchers, split_run), longest=1 << 30)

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

    # New rules make the cache stale.
    def __setattr__(self, name: str, value: Any) -> None:
        self.__dict__.pop("pieces", None)
        super().__setattr__(name, value)

    def add_special_case(self, string: str, substrings: Any) -> None:
        self.__dict__.pop("pieces", None)
        super().add_special_case(string, substrings)

    def _load_special_cases(self, special_cases: Any) -> None:
        """Only the cache's own tokenizer applies them, and preparing them here too would slow every load."""
        if special_cases:
            self.rules.update(sorted(special_cases.items()))  # type: ignore[attr-defined]

    def score(self, examples: Iterable[Example], **kwargs: Any) -> dict[str, Any]:
        return super().score(_worth_aligning(examples), **kwargs)


class EmojiTokenizer(WordTokenizer):
    """Each emoji in a long run of symbols is a token, as it is in a short run."""

    split_emoji = True


class CharacterTokenizer(_Cached, ChineseTokenizer):
    """spaCy's "char" segmenter, behind the cache."""

    @cached_property
    def pieces(self) -> PieceCache:  # type: ignore[override]
        return PieceCache(
            self.vocab, lambda vocab: lambda pieces: [whole_token(vocab, one) for one in pieces], longest=1
        )

    def __reduce__(self) -> tuple:
        return type(self), (self.vocab,)

    def score(self, examples: Iterable[Example]) -> dict[str, Any]:
        return super().score(_worth_aligning(examples))


class JiebaTokenizer(ZoneGuard, ChineseTokenizer):
    """spaCy's own holds the jieba module, which cannot be pickled."""

    def __init__(self, vocab: Vocab) -> None:
        require_extra("jieba", "jieba", "The jieba segmenter")
        import jieba

        jieba.setLogLevel("WARNING")  # It would print four lines about its dictionary.
        super().__init__(vocab, Segmenter.jieba)

    def __call__(self, text: str) -> Doc:
        self.check_zone()
        return super().__call__(text)

    def __reduce__(self) -> tuple:
        return type(self), (self.vocab,)


def _worth_aligning(examples: Iterable[Example]) -> list[Example]:
    """If no example's two sides differ, one of them gives the same perfect score as all, and at once."""
    examples = list(examples)
    same = all(np.array_equal(eg.predicted.to_array(ORTH), eg.reference.to_array(ORTH)) for eg in examples)
    return examples[:1] if same else examples


def create_tokenizer_v1(segmenter: str = "char", split_emoji: bool | None = None) -> Callable[[Language], Any]:
    """spaCy's tokens for the pipeline's language, from a cache. A language with its own segmenter keeps it.

    segmenter: For Chinese, "char" or "jieba".
    split_emoji: Whether emoji are split out of a run of 16 or more symbols, which is otherwise one token.
        None is yes, unless a saved tokenizer did not.
    """
    if segmenter not in ("char", "jieba"):
        raise HanError(f"nlp.tokenizer.segmenter must be 'char' or 'jieba', but it is {segmenter!r}.")

    def create(nlp: Language) -> Any:
        if nlp.lang == "zh":
            return (JiebaTokenizer if segmenter == "jieba" else CharacterTokenizer)(nlp.vocab)
        if nlp.lang == "ja":
            from .japanese import JapaneseTokenizer

            return JapaneseTokenizer(nlp.vocab)
        default = nlp.default_config["nlp"]["tokenizer"]
        create_own = registry.resolve({"tokenizer": default})["tokenizer"]
        if default["@tokenizers"] != "spacy.Tokenizer.v1":
            return create_own(nlp)
        # Only its patterns are wanted, and loading special cases takes a tenth of a second.
        defaults = type("Defaults", (nlp.Defaults,), {"tokenizer_exceptions": {}})
        own = create_own(SimpleNamespace(vocab=nlp.vocab, Defaults=defaults))
        suffixes, infixes = gated(own.suffix_search), gated(own.infix_finditer)
        rules = (
            nlp.Defaults.tokenizer_exceptions,
            own.prefix_search,
            suffixes,
            infixes,
            own.token_match,
            own.url_match,
        )
        tokenizer = (WordTokenizer if split_emoji is False else EmojiTokenizer)(nlp.vocab, *rules)
        tokenizer.follows_its_file = split_emoji is None
        return tokenizer

    return create


def tokenizer_name(nlp: Language) -> str:
    """Equal for pipelines that tokenise alike. The checksum covers rules that code has changed."""
    tokenizer: Any = nlp.tokenizer
    rules = b""
    if isinstance(tokenizer, Tokenizer):
        patterns = [getattr(getattr(tokenizer, name), "__self__", None) for name in MATCHERS]
        rules = repr([tokenizer.rules, *(getattr(one, "pattern", one) for one in patterns)]).encode()  # type: ignore
    settings = nlp.config["nlp"]["tokenizer"]
    kind = type(tokenizer).__name__.replace("Jieba", "Chinese")
    return " ".join(
        [
            str(nlp.lang),
            *(str(settings[key]) for key in sorted(settings)),
            f"{zlib.crc32(kind.encode() + rules):08x}",
        ]
    )
