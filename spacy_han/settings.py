"""The registered architectures' settings. They come from the config, and no model file overrides them."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

from .errors import HanError

_CHOICES = {
    "cell": ("gru", "lstm"),
    "pooling": ("attention", "mean", "max"),
    "sentences": ("auto", "rule", "doc"),
    "combine": ("features", "sequence"),
    "unit": ("word", "char"),
    "layers": (1, 2),
}
_SHARES = ("dropout", "word_dropout", "char_dropout", "homophone_noise", "ngram_dropout")


class _Checked:
    def __post_init__(self: Any) -> None:
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if name in _CHOICES and value not in _CHOICES[name]:
                expected = " or ".join(map(repr, _CHOICES[name]))
            elif type(value) not in (int, float):
                continue
            elif name in _SHARES and not 0 <= value < 1:
                expected = "at least 0 and below 1"
            elif name not in _SHARES and value <= 0:
                expected = "above 0"
            else:
                continue
            raise HanError(f"The model setting '{name}' must be {expected}, but it is {value!r}.")


@dataclass(frozen=True)
class WordSettings(_Checked):
    USUAL_WIDTH: ClassVar[int] = 200

    width: int | None
    min_count: int
    max_vectors: int
    frozen: bool
    word_dropout: float
    learn_rate_scale: float


@dataclass(frozen=True)
class CharPinyinSettings(_Checked):
    USUAL_WIDTH: ClassVar[int] = 256

    width: int | None
    pinyin: bool
    pinyin_width: int
    combine: str
    tones: bool
    min_count: int
    char_dropout: float
    homophone_noise: float
    learn_rate_scale: float


@dataclass(frozen=True)
class TransformerSettings(_Checked):
    name: str
    window: int
    windows_at_once: int
    frozen: bool
    learn_rate_scale: float


@dataclass(frozen=True)
class NGramSettings(_Checked):
    unit: str
    size: int
    max_weights: int
    learn_rate_scale: float
    ngram_dropout: float = 0.0  # A pipeline pickled by an earlier release has no such value.


@dataclass(frozen=True)
class HANSettings(_Checked):
    word_hidden: int
    sentence_hidden: int
    cell: str
    pooling: str
    key_projection: bool
    sentences: str
    max_sentence_length: int


@dataclass(frozen=True)
class BiLSTMSettings(_Checked):
    hidden: int
    layers: int


@dataclass(frozen=True)
class Settings(_Checked):
    network: HANSettings | BiLSTMSettings
    embed: WordSettings | CharPinyinSettings | TransformerSettings | None
    """None when a tok2vec layer gives the vectors."""
    ngrams: NGramSettings | None
    exclusive_classes: bool
    dropout: float | None
    class_weights: bool
    attention_key: str | None
