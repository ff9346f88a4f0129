"""The settings as the first release pickled them."""

from typing import Any

from .branches.network import BiLSTMSettings, HANSettings
from .branches.ngrams import NGramSettings
from .classifier import ClassifierSettings
from .embeddings.characters import CharPinyinSettings
from .embeddings.transformer import TransformerSettings
from .embeddings.words import WordSettings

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
