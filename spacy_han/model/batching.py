"""The splitting of documents into groups that bound the memory of one pass."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import torch
from spacy.tokens import Doc

_TOKENS_AT_ONCE = {"cpu": 1 << 15, "cuda": 1 << 18}


def split_docs(docs: Sequence[Doc], device: torch.device) -> Iterator[list[int]]:
    """Yield the indexes of the non-empty Docs, in groups that each suit one pass on `device`."""
    if len(docs) == 1:
        return iter([[0]] if len(docs[0]) else [])
    filled = [i for i, doc in enumerate(docs) if len(doc)]
    # One token can hold a million characters, and some models read them. So six characters count as a token.
    sizes = (max(len(docs[i]), (docs[i][-1].idx + len(docs[i][-1])) // 6) for i in filled)
    return (filled[group] for group in split_by_size(sizes, device))


def split_by_size(sizes: Iterable[int], device: torch.device) -> Iterator[slice]:
    """Yield runs of documents that each suit one pass, given their sizes in tokens. A huge one stands alone."""
    limit = _TOKENS_AT_ONCE.get(device.type, _TOKENS_AT_ONCE["cpu"])
    totals = list(accumulate(sizes, initial=0))
    start = 0
    while start < len(totals) - 1:
        end = max(start + 1, bisect_right(totals, totals[start] + limit) - 1)
        yield slice(start, end)
        start = end
