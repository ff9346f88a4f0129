"""A classifier's features and network, put together from its settings and what it took from the corpus."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import nn

from ..features.characters import CharacterIds
from ..features.featurizer import Extractor, Featurizer
from ..features.lookup import Lookup
from ..features.ngrams import NGramIds
from ..features.words import WordIds
from ..nn.bilstm import BiLSTMAttention
from ..nn.classifier import Classifier
from ..nn.embeddings import CharPinyinEmbedding, WordEmbedding
from ..nn.han import HAN
from ..nn.ngrams import NGramModel
from ..nn.transformer import TransformerEmbedding
from ..settings import CharPinyinSettings, HANSettings, Settings, TransformerSettings, WordSettings

# Pretrained word vectors that are tuned at the full rate memorise names within an epoch.
_GENTLY = 0.1


@dataclass
class Inventory:
    """All that a classifier's shape depends on besides its settings. It is saved with the weights."""

    facts: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def set_lookup(self, name: str, keys: np.ndarray, spare: int) -> None:
        self.arrays[name], self.facts[f"spare_{name}"] = keys, spare

    def lookup(self, name: str) -> Lookup:
        return Lookup(self.arrays[name], self.facts[f"spare_{name}"])


def assemble(settings: Settings, inventory: Inventory) -> tuple[Featurizer, Classifier]:
    """The tables start at zero, for the caller to fill."""
    labels, network = inventory.facts["labels"], settings.network
    extractors, embedding = _embedding(settings, inventory)
    width: Any = inventory.facts["width"] if embedding is None else embedding.width
    branch = None
    if ngrams := settings.ngrams:
        lookup = inventory.lookup("ngrams")
        extractors.append(NGramIds(lookup, inventory.arrays["ngram_scales"], ngrams.unit, ngrams.size))
        branch = NGramModel(len(lookup), labels, ngrams.learn_rate_scale, ngrams.ngram_dropout)
    if isinstance(network, HANSettings):
        han = HAN(
            width,
            labels,
            word_hidden=network.word_hidden,
            sentence_hidden=network.sentence_hidden,
            cell=network.cell,
            pooling=network.pooling,
            key_projection=network.key_projection,
        )
        featurizer = Featurizer(extractors, network.sentences, network.max_sentence_length)
        return featurizer, Classifier(embedding, han, branch)
    flat = BiLSTMAttention(width, labels, hidden=network.hidden, layers=network.layers)
    # The flat network reads a document whole. Only a transformer's windows need its sentences.
    sentences = "auto" if isinstance(settings.embed, TransformerSettings) else None
    return Featurizer(extractors, sentences, None), Classifier(embedding, flat, branch)


def _embedding(settings: Settings, inventory: Inventory) -> tuple[list[Extractor], nn.Module | None]:
    embed, facts = settings.embed, inventory.facts
    if isinstance(embed, WordSettings):
        words = inventory.lookup("words")
        scale = 0.0 if embed.frozen else embed.learn_rate_scale * (_GENTLY if facts["pretrained"] else 1)
        return [WordIds(words)], WordEmbedding(
            len(words), facts["width"], word_dropout=embed.word_dropout, learn_rate_scale=scale
        )
    if isinstance(embed, CharPinyinSettings):
        characters, syllables = inventory.lookup("characters"), inventory.lookup("syllables")
        return [CharacterIds(characters, syllables, pinyin=embed.pinyin, tones=embed.tones)], CharPinyinEmbedding(
            len(characters),
            len(syllables),
            width=facts["width"],
            pinyin_width=facts["width"] if embed.combine == "sequence" else embed.pinyin_width,
            combine=embed.combine if embed.pinyin else None,
            char_dropout=embed.char_dropout,
            homophone_noise=embed.homophone_noise,
            learn_rate_scale=embed.learn_rate_scale,
        )
    if isinstance(embed, TransformerSettings):
        from transformers import AutoConfig, AutoModel

        from ..features.wordpieces import WordPieces

        # Only architectures that transformers itself defines can be built, so a file brings no code.
        config = AutoConfig.for_model(**json.loads(facts["encoder"]))
        encoder = AutoModel.from_config(config, trust_remote_code=False).float()
        scale = 0.0 if embed.frozen else embed.learn_rate_scale
        return [WordPieces(facts["tokenizer"], embed.window)], TransformerEmbedding(
            encoder, windows_at_once=embed.windows_at_once, learn_rate_scale=scale
        )
    return [], None
