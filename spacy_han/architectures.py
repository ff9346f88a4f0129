"""The registered builders. docs/architectures.md describes every setting."""

from thinc.api import Model

from .bridge.model import make_block, make_classifier
from .errors import require_extra
from .settings import BiLSTMSettings, CharPinyinSettings, HANSettings, NGramSettings, TransformerSettings, WordSettings


def build_han_v1(
    *,
    embed: Model | None = None,
    ngrams: Model | None = None,
    exclusive_classes: bool = True,
    word_hidden: int = 50,
    sentence_hidden: int = 50,
    cell: str = "gru",
    pooling: str = "attention",
    key_projection: bool = True,
    sentences: str = "auto",
    max_sentence_length: int = 200,
    dropout: float | None = None,
    class_weights: bool = False,
    attention_key: str | None = "attention",
) -> Model:
    network = HANSettings(word_hidden, sentence_hidden, cell, pooling, key_projection, sentences, max_sentence_length)
    embed = build_word_embed_v1() if embed is None else embed
    return make_classifier(network, embed, ngrams, exclusive_classes, dropout, class_weights, attention_key)


def build_bilstm_attention_v1(
    *,
    embed: Model | None = None,
    ngrams: Model | None = None,
    exclusive_classes: bool = True,
    hidden: int = 128,
    layers: int = 2,
    dropout: float | None = None,
    class_weights: bool = False,
    attention_key: str | None = "attention",
) -> Model:
    network = BiLSTMSettings(hidden, layers)
    embed = build_char_pinyin_embed_v1() if embed is None else embed
    return make_classifier(network, embed, ngrams, exclusive_classes, dropout, class_weights, attention_key)


def build_word_embed_v1(
    *,
    width: int | None = None,
    min_count: int = 5,
    max_vectors: int = 100_000,
    frozen: bool = False,
    word_dropout: float = 0.0,
    learn_rate_scale: float = 1.0,
) -> Model:
    return make_block(WordSettings(width, min_count, max_vectors, frozen, word_dropout, learn_rate_scale))


def build_char_pinyin_embed_v1(
    *,
    width: int | None = None,
    pinyin: bool = True,
    pinyin_width: int = 64,
    combine: str = "features",
    tones: bool = False,
    min_count: int = 2,
    char_dropout: float = 0.0,
    homophone_noise: float = 0.0,
    learn_rate_scale: float = 1.0,
) -> Model:
    return make_block(
        CharPinyinSettings(
            width, pinyin, pinyin_width, combine, tones, min_count, char_dropout, homophone_noise, learn_rate_scale
        )
    )


def build_transformer_embed_v1(
    *, name: str, window: int = 128, windows_at_once: int = 16, frozen: bool = False, learn_rate_scale: float = 0.05
) -> Model:
    require_extra("spacy_transformers", "transformers", "spacy-han.TransformerEmbed.v1")
    return make_block(TransformerSettings(name, window, windows_at_once, frozen, learn_rate_scale))


def build_ngrams_v1(
    *,
    unit: str = "word",
    size: int = 3,
    max_weights: int = 8_000_000,
    learn_rate_scale: float = 1.0,
    ngram_dropout: float = 0.0,
) -> Model:
    return make_block(NGramSettings(unit, size, max_weights, learn_rate_scale, ngram_dropout))
