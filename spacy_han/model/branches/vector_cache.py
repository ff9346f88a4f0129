"""The encoders' vectors during one training call, so that its folds and steps encode each text only once."""

from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import blake2b

import numpy as np

from ..._util.ragged import Ragged
from ...text.feature_cache import Features

_MAX_VECTORS = 60_000  # Up to about 500 MB with the default encoders.
_kept: ContextVar[MutableMapping[bytes, bytes] | None] = ContextVar("vectors", default=None)


@contextmanager
def while_training() -> Iterator[None]:
    token = _kept.set({} if _kept.get() is None else _kept.get())
    try:
        yield
    finally:
        _kept.reset(token)


def is_training() -> bool:
    return _kept.get() is not None


def encode_once(encoder: bytes, pieces: Features, encode: Callable[[Features], np.ndarray]) -> np.ndarray:
    """[documents, numbers] `encoder` tells its vectors from another's."""
    if (kept := _kept.get()) is None:
        return encode(pieces)
    ids, windows = pieces["ids"].split(), pieces["windows"].split()
    keys = [blake2b(encoder + a.tobytes() + b.tobytes(), digest_size=16).digest() for a, b in zip(ids, windows)]
    found = {key: kept[key] for key in keys if key in kept}
    if new := {key: i for i, key in enumerate(keys) if key not in found}:
        missing = {
            name: Ragged.join([own[i] for i in new.values()]) for name, own in [("ids", ids), ("windows", windows)]
        }
        fresh = dict(zip(new, map(np.ndarray.tobytes, encode(missing))))
        found |= fresh
        kept.update(fresh if len(kept) < _MAX_VECTORS else {})
    return np.stack([np.frombuffer(found[key], np.float32) for key in keys])
