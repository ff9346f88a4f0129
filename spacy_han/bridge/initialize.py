"""A new classifier: its vocabularies from the corpus, and its first weights."""

from typing import Any

import numpy as np
import torch
from spacy.strings import hash_string  # type: ignore[attr-defined]
from spacy.vocab import Vocab
from torch import Tensor

from ..errors import HanError
from ..features.census import Census
from ..features.characters import all_syllables, homophone_groups, read_characters
from ..features.featurizer import Featurizer
from ..features.lookup import count_keys
from ..features.ngrams import choose_ngrams
from ..features.words import pipeline_vectors
from ..nn.classifier import Classifier
from ..settings import CharPinyinSettings, NGramSettings, Settings, TransformerSettings, WordSettings
from .parts import Inventory, assemble

Weights = dict[str, Tensor]

_SPREAD = 0.1  # Of vectors that start from nothing. PyTorch's 1.0 costs accuracy on small corpora.
_MOST_NGRAMS = 1_000_000
_NO_KEYS = np.zeros(0, dtype=np.uint64)


def initialize(
    settings: Settings, vocab: Vocab, labels: int, census: Census | None, tok2vec_width: int | None
) -> tuple[Inventory, Featurizer, Classifier]:
    inventory, embed = Inventory({"labels": labels, "width": tok2vec_width}), settings.embed
    weights: Weights = {}
    if isinstance(embed, WordSettings):
        weights = _words(embed, inventory, vocab, census)
    elif isinstance(embed, CharPinyinSettings):
        weights = _characters(embed, inventory, vocab, census)
    elif isinstance(embed, TransformerSettings):
        weights = _encoder(embed, inventory)
    if settings.ngrams:
        _ngrams(settings.ngrams, inventory, census)
    featurizer, module = assemble(settings, inventory)
    if module.embedding is not None:
        module.embedding.load_state_dict(module.embedding.state_dict() | weights)
    if census and not settings.exclusive_classes:
        # Starting at the labels' base rates spares many steps of learning that most are absent.
        truths = torch.from_numpy(np.concatenate(census.truths))
        module.network.output.bias.data = ((truths.sum(0) + 0.5) / (len(truths) + 1)).logit()
    return inventory, featurizer, module


def _words(embed: WordSettings, inventory: Inventory, vocab: Vocab, census: Census | None) -> Weights:
    given = pipeline_vectors(vocab, embed.width, lambda word: hash_string(word.lower()))
    if embed.frozen and given is None:
        raise HanError("The embedding has frozen = true, but the pipeline has no vectors. Give some, or unfreeze it.")
    seen, counts = count_keys(tokens.lower for tokens in census.batches) if census else (_NO_KEYS, _NO_KEYS)
    if given is not None:
        kept = (np.arange(len(given[0])) < embed.max_vectors) | np.isin(given[0], seen)
        given = given[0][kept], given[1][kept]
    spare = 1 if census else 2_000 if given else 20_000
    table = _table(inventory, "words", seen[counts >= embed.min_count], spare, given, embed.width or embed.USUAL_WIDTH)
    return {"words.weight": table}


def _characters(embed: CharPinyinSettings, inventory: Inventory, vocab: Vocab, census: Census | None) -> Weights:
    from ..features.pinyin import simplify

    given = pipeline_vectors(vocab, embed.width, lambda entry: ord(simplify(entry)) if len(entry) == 1 else None)
    seen, counts = _NO_KEYS, _NO_KEYS
    if census:
        seen, counts = count_keys((read_characters(tokens).codes for tokens in census.batches), embed.min_count)
    spare = 1 if census else 16_000
    table = _table(inventory, "characters", seen, spare, given, embed.width or embed.USUAL_WIDTH)
    sounds, frequencies = np.zeros((2, len(table)), dtype=np.int64)
    rows = inventory.lookup("characters")(seen)
    sounds[rows], frequencies[rows] = homophone_groups(seen), counts
    syllables = all_syllables(embed.tones)
    inventory.set_lookup("syllables", syllables, 1)
    pinyin_width = table.shape[1] if embed.combine == "sequence" else embed.pinyin_width
    return {
        "characters.weight": table,
        "syllables.weight": _SPREAD * torch.randn(1 + len(syllables) if embed.pinyin else 0, pinyin_width),
        "sounds": torch.from_numpy(sounds),
        "frequencies": torch.from_numpy(frequencies),
    }


def _table(
    inventory: Inventory, name: str, frequent: np.ndarray, spare: int, given: tuple[Any, Any] | None, width: int
) -> Tensor:
    """Given vectors keep their values. All other rows are drawn with the given vectors' mean and spread."""
    if given is None:
        keys, table = frequent, _SPREAD * torch.randn(spare + len(frequent), width)
    else:
        missing, vectors = frequent[~np.isin(frequent, given[0])], torch.from_numpy(given[1]).float()
        drawn = vectors.mean(0) + vectors.std(0, correction=0) * torch.randn(spare + len(missing), vectors.shape[1])
        keys, table = np.concatenate([missing, given[0]]), torch.cat([drawn, vectors])
    inventory.set_lookup(name, keys, spare)
    inventory.facts.update(width=table.shape[1], pretrained=given is not None)
    return table


def _encoder(embed: TransformerSettings, inventory: Inventory) -> Weights:
    from spacy_transformers.layers.transformer_model import huggingface_from_pretrained

    try:
        loaded = huggingface_from_pretrained(embed.name, {"use_fast": True}, {})
    except OSError as error:
        raise HanError(f"Cannot load the encoder '{embed.name}'. Check its name or folder. {error}") from error
    config = loaded.transformer.config
    longest = min(loaded.tokenizer.model_max_length, getattr(config, "max_position_embeddings", embed.window))
    if not 8 <= embed.window <= longest:
        raise HanError(f"The embedding has window = {embed.window}, but '{embed.name}' needs 8 to {longest}.")
    inventory.facts["encoder"] = config.to_json_string(use_diff=False)
    inventory.facts["tokenizer"] = loaded.tokenizer.backend_tokenizer.to_str()
    return {f"encoder.{name}": tensor for name, tensor in loaded.transformer.state_dict().items()}


def _ngrams(ngrams: NGramSettings, inventory: Inventory, census: Census | None) -> None:
    most = max(1, min(_MOST_NGRAMS, ngrams.max_weights // inventory.facts["labels"]))
    if census:
        keys, scales = choose_ngrams(census, ngrams.unit, ngrams.size, most)
        inventory.set_lookup("ngrams", keys, spare=1)
    else:
        scales = np.ones(most, dtype=np.float32)
        inventory.set_lookup("ngrams", _NO_KEYS, spare=1 + most)
    inventory.arrays["ngram_scales"] = np.append(np.float32(0), scales)  # Row 0 counts for nothing.
