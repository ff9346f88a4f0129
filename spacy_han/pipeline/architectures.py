"""The registered builders. Each takes its arguments, their defaults and its docstring from a class of settings."""

from collections.abc import Callable
from inspect import Parameter, Signature, cleandoc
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
from ..model.network_settings import CommonNetworkSettings
from ..model.protocols import BranchSettings, EmbeddingSettings, PartSettings
from ..model.settings import Validated
from .thinc_model import make_block, make_model

Builder = Callable[..., Model]


def _parameters(settings: type[Validated]) -> list[Parameter]:
    """Return an untyped keyword parameter for each setting. The class checks the types and words its own errors."""
    return [
        Parameter(name, Parameter.KEYWORD_ONLY, default=Parameter.empty if field.is_required() else field.default)
        for name, field in settings.model_fields.items()
        if name not in ("embed", "branches")
    ]


def _declare(build: Builder, parameters: list[Parameter], *documented: type[Validated]) -> Builder:
    """Give a builder the signature that spaCy reads, and the docstrings of the `documented` classes."""
    build.__signature__ = Signature(parameters, return_annotation=Model)  # type: ignore[attr-defined]
    build.__doc__ = "\n".join(cleandoc(settings.__doc__ or "") for settings in documented)
    return build


def _block_builder(settings: type[PartSettings]) -> Builder:
    def build(**values: Any) -> Model:
        for extra in settings.extras:
            require_extra("spacy_transformers", extra, "A pretrained encoder")
        return make_block(settings(**values))

    return _declare(build, _parameters(settings), settings)


def _classifier_builder(network: type[NetworkSettings], build_default_embed: Builder) -> Builder:
    def build(
        embed: Model | None = None, ngrams: Model | None = None, encoder: Model | None = None, **values: Any
    ) -> Model:
        embed = embed or build_default_embed()
        # One of our embeddings is a "han_block", which holds only settings. Any other model runs as a tok2vec layer.
        layers = [] if embed.name == "han_block" else [embed]
        embedding = Tok2VecSettings() if layers else embed.attrs["settings"]
        extra_branches: list[Any] = [block.attrs.get("settings") for block in (ngrams, encoder) if block]
        if not isinstance(embedding, EmbeddingSettings) or not all(
            isinstance(branch, BranchSettings) for branch in extra_branches
        ):
            raise HanError("An embedding belongs in the model's embed block, and a branch in ngrams or encoder.")
        shared = {name: values.pop(name) for name in ClassifierSettings.model_fields if name in values}
        branches = network(embed=embedding, **values), *extra_branches
        return make_model(ClassifierSettings(branches=branches, **shared), layers)

    blocks = [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in ("embed", "ngrams", "encoder")]
    parameters = [*blocks, *_parameters(network), *_parameters(ClassifierSettings)]
    return _declare(build, parameters, network, CommonNetworkSettings, ClassifierSettings)


build_word_embed_v1 = _block_builder(WordSettings)
build_char_pinyin_embed_v1 = _block_builder(CharPinyinSettings)
build_transformer_embed_v1 = _block_builder(TransformerSettings)
build_ngrams_v1 = _block_builder(NGramSettings)
build_sentence_encoder_v1 = _block_builder(SentenceEncoderSettings)
build_han_v1 = _classifier_builder(HANSettings, build_word_embed_v1)
build_bilstm_attention_v1 = _classifier_builder(BiLSTMSettings, build_char_pinyin_embed_v1)
