"""The n-gram branch in a graph. `text/ngrams.py` has the hash and the weighting."""

import numpy as np

from ..model.branches.ngrams import NGramBranch
from ..nn.losses import LOGITS_PER_MARGIN
from ..text.ngrams import HASH_FACTOR, HASH_MASK, LONGEST_WORD
from .graph import Value
from .networks import array, simplified, syllables_of
from .runs import Block, Runs
from .tables import KeyedTables
from .text import TextGraph

_WEIGHTS_AT_ONCE = 1 << 17
_WEIGHTS_OF_PADDING = 1 << 15


def ngram_logits(branch: NGramBranch, text: TextGraph, tables: KeyedTables) -> tuple[Value, Value]:
    """Return the logits [texts, labels], and each text's familiarity.

    A unit is what n-grams are made of: a "word", a "char", a "syllable" or a "subword". The familiarity is the share of
    the text's units that the table lists, for the first kind of unit that the branch reads.
    """
    logits = text.graph.constant(LOGITS_PER_MARGIN * array(branch.model.bias))
    familiarity = []
    for unit, share in branch.units.items():
        documents = text.documents if unit == "word" else text.characters
        keys = _subword_keys(text) if unit == "subword" else _keys(_units(text, unit), documents, branch.settings.size)
        slots = tables.find(keys.reshape(-1))
        is_known = slots.reshape(-1, branch.settings.size).take(0, axis=1) < tables.unknown
        familiarity.append(documents.sum(is_known.to(float)) / documents.lengths.to(float))
        logits = logits + _margins(branch, tables, slots, documents, text) * (LOGITS_PER_MARGIN * share**0.5)
    return logits, familiarity[0]


def _margins(branch: NGramBranch, tables: KeyedTables, slots: Value, documents: Runs, text: TextGraph) -> Value:
    """Return the linear model's margins [texts, labels] for the n-grams of one kind of unit, without the bias.

    Sorting brings a text's copies of an n-gram together, at a sixth of the cost of the operator Unique.
    """
    graph = text.graph
    # A pair is a text's number * base + an n-gram's slot, so that one sort orders both. One short text needs no number.
    base = tables.unknown + 1
    if not text.is_short:
        slots = (documents.owners.column * base + graph.Reshape(slots, documents.total.append(np.array([-1])))).reshape(
            -1
        )
    pairs, _ = slots.sort()
    copies = Runs.of_opens(pairs > graph.Concat(np.array([-1]), pairs[:-1], axis=0))
    pairs = pairs.pick(copies.starts)
    if text.is_short:
        slots = pairs
        texts = documents.resized(pairs, pairs.length)
    else:
        slots = pairs % base
        owners = pairs // base + 1
        texts = Runs.of_opens(owners > owners.previous)
    values = (graph.Log(copies.lengths.to(np.float32)) + 1) * tables.take(branch.scales, slots)
    weights = array(branch.model.table.weight)

    def read(block: Block) -> tuple[list[Value], list[Value]]:
        shares = block.masked(block.take(values), 0)
        return [(shares.unsqueeze(1) @ tables.take(weights, block.take(slots))).squeeze(1)], []

    (sums,) = texts.map(read, _WEIGHTS_AT_ONCE // weights.shape[1], slack=_WEIGHTS_OF_PADDING // weights.shape[1])
    return sums / graph.Sqrt(texts.sum((values * values).to(float)) + 1e-12).to(np.float32).column


def _units(text: TextGraph, unit: str) -> Value:
    """Return a number for each word, character or syllable, from which the n-grams' keys are hashed."""
    if unit == "word":
        return text.keys
    codes = simplified(text)
    if unit == "char":
        return codes
    numbers, keys = syllables_of(text, tones=False)
    syllables = text.graph.constant(keys & np.uint64(HASH_MASK), np.int64)[numbers]
    # A character with no reading has syllable 0. It stands for itself, with its code point's bits inverted.
    return text.graph.Where(numbers > 0, syllables, HASH_MASK - codes)


def _keys(units: Value, runs: Runs, size: int) -> Value:
    """Return the [units, size] keys of the n-grams that start at each unit, or 0 for one that runs past its text."""
    terms = (units + 1) & HASH_MASK
    following = terms.pad(0, size).column
    hashes = [terms.column]
    for n in range(1, size):
        hashes.append((hashes[-1] * HASH_FACTOR + following[n : n - size]) & HASH_MASK)
    # A key's two lowest bits hold the n-gram's length, up to 3.
    keys = hashes[0].append(*hashes[1:], axis=1) * 4 + np.arange(1, size + 1).clip(max=3)
    return units.graph.Where(runs.room.column > np.arange(size), keys, 0)


def _subword_keys(text: TextGraph) -> Value:
    """Return the [characters, 3] keys of the 3, 4 and 5 characters that start one place before each character.

    Each word is read with a space at either end, so the c of "cat" gives " ca", " cat" and " cat ". A stretch that runs
    past the second space has the key 0.
    """
    graph = text.graph
    tokens = text.tokens
    offsets = np.arange(-1, 4)
    lengths = tokens.spread(tokens.lengths.at_most(LONGEST_WORD)).column
    places = tokens.places.column + offsets
    windows = text.lower.pad(1, 3)[graph.arange(tokens.total).column + (offsets + 1)]
    terms = graph.Where((places >= 0) & (places < lengths), windows, ord(" ")) + 1
    # Each power is taken as its residue that is nearest to 0, so that no sum overflows.
    half = (HASH_MASK + 1) // 2
    powers = [[pow(HASH_FACTOR, n - 1 - i, 2 * half) if i < n else 0 for n in (3, 4, 5)] for i in range(5)]
    hashes = (terms @ ((np.array(powers) + half) % (2 * half) - half)) & HASH_MASK
    return graph.Where(places.take([2, 3, 4], axis=1) <= lengths, hashes * 4, 0)
