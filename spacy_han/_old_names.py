"""The names that pipelines pickled by release 0.1 refer to."""

from typing import Any

from .model.branches.network import BiLSTMSettings, HANSettings
from .model.branches.ngrams import NGramSettings
from .model.classifier import ClassifierSettings
from .model.embeddings.characters import CharPinyinSettings
from .model.embeddings.transformer import TransformerSettings
from .model.embeddings.words import WordSettings

__all__ = [
    "BiLSTMSettings",
    "CharPinyinSettings",
    "HANSettings",
    "NGramSettings",
    "TransformerSettings",
    "WordSettings",
]


class Settings(ClassifierSettings):
    def __setstate__(self, state: dict[str, Any]) -> None:
        if "branches" not in state:
            network, embed, ngrams = (state.pop(name) for name in ("network", "embed", "ngrams"))
            network = network.model_copy(update={"embed": embed} if embed else {})
            state["branches"] = (network, ngrams) if ngrams else (network,)
        super().__setstate__(state)
