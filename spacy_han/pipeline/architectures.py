"""The registered builders. Each one's arguments are the settings of its config block."""

from typing import Any

from thinc.api import Model

from ..errors import HanError, require_extra
from ..model.branches.encoder import SentenceEncoderSettings
from ..model.branches.network import BiLSTMSettings, HANSettings, NetworkSettings
from ..model.branches.ngrams import NGramSettings
from ..model.classifier import ClassifierSettings
from ..model.embeddings.characters import CharPinyinSettings
from ..model.embeddings.tok2vec import Tok2VecSettings
from ..model.embeddings.transformer import TransformerSettings
from ..model.embeddings.words import WordSettings
from ..model.protocols import BranchSettings, EmbeddingSettings
from .thinc_model import make_block, make_model


def build_han_v1(
    *,
    embed: Model | None = None,
    ngrams: Model | None = None,
    encoder: Model | None = None,
    exclusive_classes: bool = True,
    word_hidden: int = 50,
    sentence_hidden: int = 50,
    cell: str = "gru",
    pooling: str = "attention",
    key_projection: bool = True,
    sentences: str = "auto",
    max_sentence_length: int = 200,
    skip_whitespace: bool = False,
    dropout: float | None = None,
    class_weights: bool = False,
    attention_key: str | None = "attention",
    own_tokens: bool = False,
) -> Model:
    """The Hierarchical Attention Network (Yang et al. 2016), for a textcat pipe.

    embed: An embedding block, or any tok2vec layer or listener. By default, `spacy-han.WordEmbed.v1`.
    ngrams: A second branch, such as `spacy-han.NGrams.v1`.
    encoder: A third branch, such as `spacy-han.SentenceEncoder.v1`.
    exclusive_classes: True in `textcat`, and false in `textcat_multilabel`.
    word_hidden: Units in each direction of the word encoder.
    sentence_hidden: Units in each direction of the sentence encoder.
    cell: "gru" or "lstm".
    pooling: "attention", or "mean" and "max" for the paper's HN-AVE and HN-MAX.
    key_projection: Whether attention scores tanh(W h + b), or h itself.
    sentences: "doc" for the Doc's boundaries, "rule" for ours, or "auto" for the Doc's if it has any.
    max_sentence_length: A sentence with more tokens is read in even pieces.
    skip_whitespace: Whether the network passes over whitespace tokens.
    dropout: None follows `training.dropout`.
    class_weights: Whether rare labels count for more in the loss.
    attention_key: Where attention is stored on the Doc. None stores none.
    own_tokens: Whether it splits the text itself, whatever the Doc's tokens and sentences. Exporting needs this.
    """
    embed = embed or build_word_embed_v1()
    return _build_classifier(HANSettings, **locals())


def build_bilstm_attention_v1(
    *,
    embed: Model | None = None,
    ngrams: Model | None = None,
    encoder: Model | None = None,
    exclusive_classes: bool = True,
    hidden: int = 128,
    layers: int = 2,
    skip_whitespace: bool = False,
    dropout: float | None = None,
    class_weights: bool = False,
    attention_key: str | None = "attention",
    own_tokens: bool = False,
) -> Model:
    """A bidirectional LSTM with attention over the whole text, for a textcat pipe.

    embed: An embedding block, or any tok2vec layer or listener. By default, `spacy-han.CharPinyinEmbed.v1`.
    ngrams: A second branch, such as `spacy-han.NGrams.v1`.
    encoder: A third branch, such as `spacy-han.SentenceEncoder.v1`.
    exclusive_classes: True in `textcat`, and false in `textcat_multilabel`.
    hidden: Units in each direction, and the width of the query and the hidden layer.
    layers: 1 or 2.
    skip_whitespace: Whether the network passes over whitespace tokens.
    dropout: None follows `training.dropout`.
    class_weights: Whether rare labels count for more in the loss.
    attention_key: Where attention is stored on the Doc. None stores none.
    own_tokens: Whether it splits the text itself, whatever the Doc's tokens and sentences. Exporting needs this.
    """
    embed = embed or build_char_pinyin_embed_v1()
    return _build_classifier(BiLSTMSettings, **locals())


def _build_classifier(network: type[NetworkSettings], embed: Model, **settings: Any) -> Model:
    embedding = embed.attrs["settings"] if embed.name == "han_block" else Tok2VecSettings()
    others: list[Any] = [block.attrs.get("settings") for name in ("ngrams", "encoder") if (block := settings.pop(name))]
    if not isinstance(embedding, EmbeddingSettings) or not all(isinstance(one, BranchSettings) for one in others):
        raise HanError("An embedding belongs in the model's embed block, and a branch in ngrams or encoder.")
    shared = {name: settings.pop(name) for name in ClassifierSettings.model_fields if name in settings}
    classifier = ClassifierSettings(branches=(network(embed=embedding, **settings), *others), **shared)
    return make_model(classifier, layers=[] if embed.name == "han_block" else [embed])


def build_word_embed_v1(
    *,
    width: int | None = None,
    min_count: int = 5,
    max_vectors: int = 100_000,
    frozen: bool = False,
    word_dropout: float = 0.0,
    learn_rate_scale: float = 1.0,
) -> Model:
    """A table of lower-cased words, which starts from the pipeline's vectors if it has any.

    width: None takes the vectors' width, or 200.
    min_count: A rarer word is unknown, unless it has a vector.
    max_vectors: Later vectors are kept only for words in the training text.
    frozen: Whether the vectors stay as they are.
    word_dropout: The share of words replaced by the unknown word in training.
    learn_rate_scale: Multiplies the table's usual learning rate.
    """
    return make_block(WordSettings(**locals()))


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
    """Tables of characters and of their pinyin syllables.

    width: None takes the width of the pipeline's character vectors, or 256.
    pinyin: Whether to read syllables at all.
    pinyin_width: The syllables' width when `combine` is "features".
    combine: "features" joins the two vectors at each position. "sequence" reads syllables after characters.
    tones: Whether a syllable includes its tone.
    min_count: A rarer character is unknown, but keeps its syllable.
    char_dropout: The share of characters replaced by the unknown one in training.
    homophone_noise: The share of characters swapped in training for others that sound the same.
    learn_rate_scale: Multiplies the tables' usual learning rate.
    """
    return make_block(CharPinyinSettings(**locals()))


def build_transformer_embed_v1(
    *,
    name: str,
    window: int = 128,
    windows_at_once: int = 16,
    frozen: bool = False,
    learn_rate_scale: float = 0.05,
    prompt: str | None = "",
) -> Model:
    """A pretrained encoder as the embedding. A token's vector is the mean of its word pieces.

    name: A Hugging Face name or a folder. Only training reads it.
    window: Word pieces in a window. Whole sentences are packed into windows.
    windows_at_once: Windows in one pass of the encoder, which bounds its memory.
    frozen: Whether the encoder stays as it is.
    learn_rate_scale: The encoder's learning rate, as a share of the optimiser's.
    prompt: What each window starts with. None takes the encoder's own. A saved model keeps the one it had.
    """
    require_extra("spacy_transformers", "transformers", "spacy-han.TransformerEmbed.v1")
    return make_block(TransformerSettings(**locals()))


def build_ngrams_v1(
    *,
    unit: str = "word",
    size: int = 3,
    max_weights: int = 8_000_000,
    learn_rate_scale: float = 1.0,
    ngram_dropout: float = 0.0,
    subwords_below: int = 0,
    pinyin: bool = False,
) -> Model:
    """A linear branch over hashed n-grams.

    unit: "word" or "char".
    size: The longest n-gram.
    max_weights: The most n-grams times labels. The most widespread n-grams are kept.
    learn_rate_scale: Multiplies the table's usual learning rate.
    ngram_dropout: The share of n-grams left out of each training text.
    subwords_below: A corpus with fewer tokens also gets the runs of 3 to 5 characters within each word.
    pinyin: Whether to add n-grams of toneless pinyin syllables.
    """
    return make_block(NGramSettings(**locals()))


def build_sentence_encoder_v1(
    *,
    name: str | list[str] | None = None,
    prompt: str | None = None,
    descriptions: str | None = None,
    max_centres: int = 2500,
    max_documents: int = 50_000,
    bfloat16: str = "never",
    unlabelled: str | None = None,
) -> Model:
    """A branch of frozen pretrained encoders, with kernel ridge regression and the labels' names on top.

    name: One or more Hugging Face names or folders. None takes the default for the language. Only training reads it.
    prompt: What each window starts with. None takes each encoder's own.
    descriptions: A table of labels and their descriptions, which stand in for the names. Only training reads it.
    max_centres: The most training documents whose vectors are kept. Fitting takes time cubic in this.
    max_documents: The most training documents that the branch learns from.
    bfloat16: When to encode in 16 bits on a processor that has them: "never", "always", or "training", which is
        within `train`, `distill` and `audit`. It is faster, but a score then depends a little on the machine.
    unlabelled: A JSON list of texts. What the names say of them is used where it helps. Only training reads it.
    """
    require_extra("transformers", "transformers", "The encoder branch")
    return make_block(SentenceEncoderSettings(**locals()))
