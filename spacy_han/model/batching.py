"""The splitting of documents into groups that bound the memory of one pass."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from spacy.tokens import Doc

_TOKENS_AT_ONCE = {"cpu": 1 << 15, "cuda": 1 << 18}


def split_docs(docs: Sequence[Doc], device: torch.device) -> Iterator[list[int]]:
    """Yield the indexes of the non-empty Docs, in groups that each suit one pass on `device`."""
    if len(docs) == 1:
        return iter([[0]] if len(docs[0]) else [])
    return split_by_size(((len(doc), doc[-1].idx + len(doc[-1])) if len(doc) else (0, 0) for doc in docs), device)


def split_by_size(sizes: Iterable[tuple[int, int]], device: torch.device) -> Iterator[list[int]]:
    """Yield groups of the non-empty documents' indexes, one for each pass. A size is (tokens, characters)."""
    group: list[int] = []
    size = 0
    limit = _TOKENS_AT_ONCE.get(device.type, _TOKENS_AT_ONCE["cpu"])
    for i, (tokens, characters) in enumerate(sizes):
        if not tokens:
            continue
        cost = max(tokens, characters // 6)  # One token can hold a million characters, and some models read them.
        if group and size + cost > limit:
            yield group
            group = []
            size = 0
        group.append(i)
        size += cost
    if group:
        yield group
