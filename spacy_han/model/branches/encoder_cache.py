"""The cache that lets one training call load each encoder, and encode each text, only once."""

from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from hashlib import blake2b

import numpy as np

from ..._util.ragged import Ragged
from ...errors import HanError
from ...text.feature_cache import Features
from ..pretrained import Encoder, download, takes_weighted_mask

LONGEST_WINDOW = 512  # Attention costs the square of this.
_MAX_VECTORS = 60_000  # Up to about 500 MB with the default encoders.


@dataclass
class EncoderCache:
    encoders: dict[str, Encoder] = field(default_factory=dict)
    vectors: MutableMapping[bytes, bytes] = field(default_factory=dict)


_kept: ContextVar[EncoderCache | None] = ContextVar("encoders", default=None)


@contextmanager
def while_training() -> Iterator[None]:
    """Keep encoders and their vectors until the outermost such block ends."""
    token = _kept.set(_kept.get() or EncoderCache())
    try:
        yield
    finally:
        _kept.reset(token)


def is_training() -> bool:
    return _kept.get() is not None


def load_once(name: str) -> Encoder:
    """Return an encoder, loaded only once in a training call. The branches that share it never change its weights."""
    loaded = (_kept.get() or EncoderCache()).encoders
    if name not in loaded:
        encoder = download(name)
        if not takes_weighted_mask(encoder.model, min(encoder.usage.window, LONGEST_WINDOW)):
            raise HanError(
                f"'{name}' is a {encoder.model.config.model_type} model, whose attention cannot be weighted, "
                "as explanations need. Choose another encoder."
            )
        loaded[name] = encoder
    return loaded[name]


def encode_once(encoder: bytes, pieces: Features, encode: Callable[[Features], np.ndarray]) -> np.ndarray:
    """Return the vectors [documents, numbers], calling `encode` only for documents that are not cached.

    Call this within `while_training`. The `encoder` key tells one encoder's vectors from another's.
    """
    cache = _kept.get()
    assert cache is not None
    kept = cache.vectors
    ids, windows = pieces["ids"].split(), pieces["windows"].split()
    keys = [
        blake2b(encoder + doc_ids.tobytes() + doc_windows.tobytes(), digest_size=16).digest()
        for doc_ids, doc_windows in zip(ids, windows)
    ]
    vectors = {key: kept[key] for key in keys if key in kept}
    if new := {key: i for i, key in enumerate(keys) if key not in vectors}:
        missing = {
            name: Ragged.join([arrays[i] for i in new.values()])
            for name, arrays in [("ids", ids), ("windows", windows)]
        }
        fresh = dict(zip(new, map(np.ndarray.tobytes, encode(missing))))
        vectors |= fresh
        kept.update(fresh if len(kept) < _MAX_VECTORS else {})
    return np.stack([np.frombuffer(vectors[key], np.float32) for key in keys])
