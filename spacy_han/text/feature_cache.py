"""The cache in which training keeps a Doc's features. It goes away with the corpus that the Doc came from."""

from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Any

import numpy as np
from spacy.attrs import ORTH, SENT_START
from spacy.tokens import Doc

from .._util.ragged import Ragged

_KEY = "spacy_han.notes"
Features = dict[str, Ragged]
"""Named arrays, cut into documents. They depend on the text alone, so training computes them only once."""


class FeatureCache(dict):
    """One Doc's features and latest prediction. It lives in `doc.user_data`, where spaCy saves it as an empty dict."""

    def __init__(self) -> None:
        self.features: dict[object, tuple[bytes, list[dict[str, np.ndarray]]]] = {}
        """A digest of the tokens, and their features, for each set of branches."""
        self.prediction: tuple[np.ndarray, np.ndarray] | None = None
        """The latest logits [branches, labels] and the branches' prior weights, which the scorer reads."""

    def attach(self, doc: Doc) -> None:
        doc.user_data[_KEY] = self

    def __deepcopy__(self, memo: Any) -> "FeatureCache":
        return self  # `nlp.update` and `nlp.evaluate` give the model a copy of each Doc.

    def __reduce__(self) -> tuple[type, tuple]:
        return FeatureCache, ()


def get_cache(doc: Doc) -> FeatureCache | None:
    cache = doc.user_data.get(_KEY)
    return cache if isinstance(cache, FeatureCache) else None


def cached_features(
    docs: Sequence[Doc], key: object, read: Callable[[Sequence[Doc]], list[Features]]
) -> list[Features]:
    """Return `read(docs)` for Docs that have a cache, in which each keeps its part of the result under `key`."""
    caches: list[FeatureCache] = [doc.user_data[_KEY] for doc in docs]
    # An annotating component can change a Doc's sentences from one epoch to the next.
    digests = [blake2b(doc.to_array([ORTH, SENT_START]).tobytes(), digest_size=16).digest() for doc in docs]
    if new := [i for i, cache in enumerate(caches) if cache.features.get(key, [None])[0] != digests[i]]:
        fresh = [
            {name: ragged.split() for name, ragged in features.items()} for features in read([docs[i] for i in new])
        ]
        for place, i in enumerate(new):
            caches[i].features[key] = (
                digests[i],
                [{name: by_doc[place] for name, by_doc in branch.items()} for branch in fresh],
            )
    by_branch = zip(*(cache.features[key][1] for cache in caches))
    return [{name: Ragged.join([arrays[name] for arrays in kept]) for name in kept[0]} for kept in by_branch]
