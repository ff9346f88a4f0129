"""Writes a split corpus as DocBins, one for each part."""

import random
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from spacy.language import Language
from tqdm import tqdm

from .._util.progress import progress_bar
from ..io.docbins import GIVEN, Writer
from ..io.outputs import Outputs
from ..text.tokenizer import tokenizer_name
from .corpus import Corpus, Item
from .split import Split

# A part past the first size becomes a folder of shards of the second.
# Any corpus that is cross-validated fits in one file, where `audit` can find each row by its place.
_MAX_TOKENS_PER_FILE = 8_300_000
_TOKENS_PER_SHARD = 500_000
_DOC_OVERHEAD_IN_TOKENS = 30
_MAX_DENSE_CATS = 20_000_000  # Labels times rows. Each takes over 100 bytes in a loaded DocBin.


def write_docbins(
    corpus: Corpus, split: Split, nlp: Language, paths: Mapping[str, Path], outputs: Outputs, seed: int
) -> None:
    """Write each part of the split to its path in `paths`. The caller must have claimed those paths."""
    rows: dict[str | None, list[Item]] = defaultdict(list)
    for item, part in zip(corpus.items, split.parts):
        rows[part].append(item)
    rows["train"] += corpus.made_up
    with progress_bar("Tokenising", "docs", total=sum(len(rows[part]) for part in paths)) as bar:
        for part, path in paths.items():
            if not rows[part]:
                outputs.remove(path)  # A file from an earlier split would overlap the new training set.
                continue
            with outputs.writing(path, folder=True) as draft:
                _write_part(corpus, rows[part], split.groups, nlp, draft, seed, bar)


def _write_part(
    corpus: Corpus, rows: list[Item], groups: np.ndarray, nlp: Language, target: Path, seed: int, bar: tqdm
) -> None:
    """Write the rows as one DocBin, or as a folder of shards if they are many."""
    characters_per_token = 1 if nlp.lang == "zh" else 5
    size = sum(item.characters / characters_per_token + _DOC_OVERHEAD_IN_TOKENS for item in rows)
    shards = 1 if size <= _MAX_TOKENS_PER_FILE else min(len(rows), int(size // _TOKENS_PER_SHARD))
    if shards > 1:
        target.mkdir()
        random.Random(seed).shuffle(rows)  # So that any few shards mix the labels of a sorted file.
    tokenizer = tokenizer_name(nlp)
    is_sparse = len(corpus.labels) * len(corpus.items) > _MAX_DENSE_CATS
    for shard in range(shards):
        writer = Writer(corpus.schema._asdict(), list(corpus.labels) if is_sparse else None)
        for item in rows[shard::shards]:
            row = corpus.labelled_doc(nlp, item, groups)
            row.doc.cats = row.cats
            weights = {"weight": row.weight, "emphasis": row.emphasis}
            flags: dict[str, object] = {"tokenizer": GIVEN if item.has_tokens else tokenizer, "group": row.group}
            flags |= {"fingerprint": item.fingerprint} | {
                name: weight for name, weight in weights.items() if weight != 1
            }
            if corpus.column_groups and item.index is not None and corpus.column_groups[item.index]:
                flags["group_fingerprint"] = corpus.column_groups[item.index]
            writer.append(row.doc, flags)
            bar.update()
        writer.save(target if shards == 1 else target / f"{shard:05}.spacy", nlp.vocab)
