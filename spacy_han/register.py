"""`import spacy_han.register` does what the package's entry points do, for a frozen application, which has none."""

from typing import Any

from spacy.util import registry

from .explanation import explainer  # noqa: F401  Importing it registers its factory.
from .pipeline import architectures, sentencizer  # noqa: F401
from .pipeline.callbacks import create_drop_vectors_v1, create_read_corpus_v1
from .pipeline.cats_scorer import create_scorer_v1
from .pipeline.privacy import create_forget_corpus_v1
from .pipeline.reader import create_corpus_v1
from .pipeline.schedule import create_batcher_v1, create_warmup_adam_v1
from .text.tokenizer import create_tokenizer_v1
from .training.calibrating_callback import create_calibrate_v1

_FUNCTIONS: dict[str, dict[str, Any]] = {
    "architectures": {
        "HAN.v1": architectures.build_han_v1,
        "BiLSTMAttention.v1": architectures.build_bilstm_attention_v1,
        "WordEmbed.v1": architectures.build_word_embed_v1,
        "CharPinyinEmbed.v1": architectures.build_char_pinyin_embed_v1,
        "TransformerEmbed.v1": architectures.build_transformer_embed_v1,
        "NGrams.v1": architectures.build_ngrams_v1,
        "SentenceEncoder.v1": architectures.build_sentence_encoder_v1,
    },
    "tokenizers": {"Tokenizer.v1": create_tokenizer_v1},
    "readers": {"Corpus.v1": create_corpus_v1},
    "scorers": {"Scorer.v1": create_scorer_v1},
    "batchers": {"Batcher.v1": create_batcher_v1},
    "optimizers": {"WarmupAdam.v1": create_warmup_adam_v1},
    "callbacks": {
        "ReadCorpus.v1": create_read_corpus_v1,
        "Calibrate.v1": create_calibrate_v1,
        "DropVectors.v1": create_drop_vectors_v1,
        "ForgetCorpus.v1": create_forget_corpus_v1,
    },
}

for _kind, _functions in _FUNCTIONS.items():
    for _name, _function in _functions.items():
        getattr(registry, _kind).register(f"spacy-han.{_name}", func=_function)
