"""The n-gram branch in a graph. `text/ngrams.py` has the hash and the weighting."""

import numpy as np

from ..model.branches.ngrams import NGramBranch
from ..nn.losses import LOGITS_PER_MARGIN
from ..text.ngrams import HASH_FACTOR, HASH_MASK, LONGEST_WORD
from .graph import Runs, Value
from .networks import array, simplified
from .tables import KeyedTables
from .text import TextGraph


def ngram_logits(branch: NGramBranch, text: TextGraph, small: bool) -> tuple[Value, Value]:
    """The logits [texts, labels], and the share of each text's first kind of unit that is known."""
    graph = text.graph
    tables = KeyedTables(text.graph, branch.lookup.keys, small)
    size = branch.settings.size
    margins = graph.constant(array(branch.model.bias))
    familiarity = list[Value]()
    for unit, share in branch.units.items():
        if unit == "subword":
            keys, documents = _subword_keys(text)
        else:
            documents = text.documents if unit == "word" else text.characters
            keys = [
                key + min(n, 3)
                for n, key in enumerate(_hashes(_units(text, unit, branch.settings.pinyin), documents, size), 1)
            ]
        slots = tables.find(graph.Max(graph.Concat(*(key.column for key in keys), axis=1), 0))  # [units, sizes]
        known = slots < tables.unknown
        if not familiarity:
            familiarity.append(
                documents.sum(graph.Gather(known, np.array(0), axis=1)).to(float) / documents.lengths.to(float)
            )
        pairs = graph.Compress(documents.owners.column * tables.unknown + slots, known.reshape(-1))
        # The last text gets one more n-gram, so that there always is one.
        pairs = graph.Concat(pairs, ((documents.lengths.size - 1) * tables.unknown).column, axis=0)
        pairs, _, _, counts = graph.Unique(pairs, outputs=4)
        per_text = graph.full(documents.lengths.size, 0).scatter(
            pairs // tables.unknown, graph.full(pairs.size, 1), "add"
        )
        texts = Runs(per_text)
        slots = pairs % tables.unknown
        values = (graph.Log(counts.to(np.float32)) + 1) * tables.take(branch.scales, slots)
        sums = texts.sum(tables.take(array(branch.model.table.weight), slots) * values.column)
        margins = margins + sums / graph.Sqrt((texts.sum(values * values) + 1e-12) / share).column
    return margins * LOGITS_PER_MARGIN, familiarity[0]


def _units(text: TextGraph, unit: str, pinyin: bool) -> Value:
    if unit == "word":
        return text.keys & HASH_MASK
    codes, numbers, keys = simplified(text, pinyin)
    if unit == "char":
        return codes
    syllables = text.graph.constant(keys & np.uint64(HASH_MASK), np.int64)[numbers]
    return text.graph.Where(numbers > 0, syllables, HASH_MASK - codes)


def _hashes(units: Value, runs: Runs, size: int, shortest: int = 1) -> list[Value]:
    """For each length, the hash times 4 of the n-gram that starts at each unit. Negative past the end of its run."""
    room = runs.lengths[runs.owners] - runs.places
    mixed = (units + 1) & HASH_MASK
    hashes = []
    for n in range(1, size + 1):
        if n > 1:
            units = units.pad(0, 1)[1:]
            mixed = (mixed * HASH_FACTOR + units + 1) & HASH_MASK
        if n >= shortest:
            hashes.append(units.graph.Where(room >= n, mixed * 4, -4))
    return hashes


def _subword_keys(text: TextGraph) -> tuple[list[Value], Runs]:
    graph, tokens = text.graph, text.tokens
    words = Runs(graph.Min(tokens.lengths, LONGEST_WORD) + 2)
    inside = (words.places > 0) & (words.places < (words.lengths - 1)[words.owners])
    codes = graph.Where(inside, text.lower.pad(1, 1)[tokens.starts[words.owners] + words.places], ord(" "))
    return _hashes(codes, words, 5, shortest=3), Runs(text.documents.sum(words.lengths))
