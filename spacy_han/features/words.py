"""Tokens to rows of a word table, and the pipeline's vectors as its first values."""

from collections.abc import Callable

import numpy as np
from spacy.vocab import Vocab
from thinc.api import to_numpy

from ..errors import HanError
from .lookup import Lookup
from .tokens import Column, Tokens


class WordIds:
    def __init__(self, words: Lookup) -> None:
        self.words = words

    def __call__(self, tokens: Tokens, sentences: Column) -> dict[str, Column]:
        return {"ids": Column(self.words(tokens.lower), tokens.lengths)}


def pipeline_vectors(
    vocab: Vocab, width: int | None, key_of: Callable[[str], int | None]
) -> tuple[np.ndarray, np.ndarray] | None:
    """The keys and vectors of a pipeline, in its order, or None if it has none.

    `key_of` gives an entry's key, or None to skip it. Of several entries with one key, such as "The" and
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
    for orth, row in sorted(vectors.key2row.items(), key=lambda entry: entry[1]):
        if orth in vocab.strings and (key := key_of(vocab.strings[orth])) is not None:
            rows.setdefault(key, row)
    data = to_numpy(vectors.data)[list(rows.values())]
    if not np.isfinite(data).all():
        raise HanError(f"The pipeline's vectors hold NaN or infinite values. {cure}")
    if not data.any():
        raise HanError(f"The pipeline's vectors are all zero, or have no entry that this embedding can use. {cure}")
    return np.array(list(rows), dtype=np.uint64), data
