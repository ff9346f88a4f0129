"""The first values of an embedding table: the pipeline's vectors, and random rows for the rest."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from spacy.vocab import Vocab
from thinc.api import to_numpy
from torch import Tensor

from ...errors import HanError
from ..saved_state import SavedState

INITIAL_STD = 0.1  # Of vectors that start from nothing. PyTorch's 1.0 costs accuracy on small corpora.
MAX_NEW_ROWS = 100_000
NEW_ROW_NOISE = 0.5  # A word that a trained model meets starts near the unknown word.


class TableState(NamedTuple):
    width: int
    pretrained: bool = False
    """True if the table started from word vectors."""
    with_network: bool = False
    """True if the table was pretrained together with its network."""


class Pretrained(NamedTuple):
    keys: np.ndarray
    vectors: np.ndarray


def initial_table(
    saved_state: SavedState, name: str, frequent: np.ndarray, spare: int, given: Pretrained | None, width: int
) -> Tensor:
    """Return a new table's first values, and store its keys and its `TableState` in `saved_state`.

    The `given` vectors keep their values. All other rows are random, with the mean and spread of any given vectors.
    """
    if given is None:
        keys = frequent
        table = INITIAL_STD * torch.randn(spare + len(frequent), width)
    else:
        missing = frequent[~np.isin(frequent, given.keys)]
        vectors = torch.from_numpy(given.vectors).float()
        drawn = vectors.mean(0) + vectors.std(0, correction=0) * torch.randn(spare + len(missing), vectors.shape[1])
        keys = np.concatenate([missing, given.keys])
        table = torch.cat([drawn, vectors])
    saved_state.set_lookup(name, keys, spare)
    saved_state.put(TableState(table.shape[1], given is not None))
    return table


def pipeline_vectors(
    vocab: Vocab, width: int | None, keys_of: Callable[[list[str]], list[int | None]]
) -> Pretrained | None:
    """Return the keys and vectors of a pipeline, in its order, or None if it has none.

    `keys_of` gives each entry's key, or None to skip it. Of several entries with one key, such as "The" and
    "the", the first wins: vector files list frequent words first.
    """
    vectors = vocab.vectors
    if 0 in vectors.shape:
        return None
    cure = "Give other vectors in [initialize], or none."
    if getattr(vectors, "mode", None) != "default":
        raise HanError(f"The pipeline has floret or custom vectors, which list no words. {cure}")
    if width is not None and vectors.shape[1] != width:
        raise HanError(
            f"The pipeline's vectors are {vectors.shape[1]} wide, but the embedding has width = {width}. "
            f"Set its width to {vectors.shape[1]} or null."
        )
    rows: dict[int, int] = {}
    entries = sorted(
        (entry for entry in vectors.key2row.items() if entry[0] in vocab.strings), key=lambda entry: entry[1]
    )
    for key, (_, row) in zip(keys_of([vocab.strings[orth] for orth, _ in entries]) if entries else (), entries):
        if key is not None:
            rows.setdefault(key, row)
    data = to_numpy(vectors.data)[list(rows.values())]
    if not np.isfinite(data).all():
        raise HanError(f"The pipeline's vectors hold NaN or infinite values. {cure}")
    if not data.any():
        raise HanError(f"The pipeline's vectors are all zero, or have no entry that this embedding can use. {cure}")
    return Pretrained(np.array(list(rows), dtype=np.uint64), data)
