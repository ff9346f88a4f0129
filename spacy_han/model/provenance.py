"""What a model learned from, in a form that gives no text away."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from ..labels.spelling import true_labels
from .vocabulary import Vocabulary

_BITS_PER_TEXT = 2
_FEWEST_TEXTS = 10
_NOISE = 3.0  # Standard errors.
_COVERED = 0.8


class Overlap(NamedTuple):
    share: float
    error: float
    """The standard error that the share has if it is really 0."""

    @property
    def is_real(self) -> bool:
        return self.share > _NOISE * self.error


class SeenTexts(NamedTuple):
    """A Bloom filter with one hash. Two in five of all other texts pass it too, so it says little about any one."""

    bits: np.ndarray

    @classmethod
    def of(cls, hashes: np.ndarray) -> "SeenTexts":
        bits = np.zeros(8 * -(-_BITS_PER_TEXT * len(np.unique(hashes)) // 8) or 8, bool)
        bits[hashes % np.uint64(len(bits))] = True
        return cls(bits)

    def passes(self, hashes: np.ndarray) -> np.ndarray:
        return self.bits[hashes % np.uint64(len(self.bits))]

    def overlap(self, hashes: np.ndarray) -> Overlap:
        chance = self.bits.mean()
        _, copies = np.unique(hashes, return_counts=True)
        error = np.sqrt(chance / (1 - chance) * (copies @ copies)) / len(hashes)
        return Overlap(float((self.passes(hashes).mean() - chance) / (1 - chance)), float(error))


class Provenance(NamedTuple):
    trained: dict[str, Any] | None = None
    """What `meta["trained"]` has, but for the date, so that one seed gives one model file."""
    filters: Sequence[SeenTexts] = ()
    """Its own, and then those of earlier models that it continues and whose rows it has not learned again."""

    def overlap(self, hashes: np.ndarray) -> Overlap | None:
        """The share of these texts that it learned from. None if that is unknown, or they are too few to tell."""
        if not self.filters or len(np.unique(hashes)) < _FEWEST_TEXTS:
            return None
        own, *earlier = (seen.overlap(hashes) for seen in self.filters)
        share = own.share + sum(one.share for one in earlier if one.is_real)
        return Overlap(float(np.clip(share, 0, 1)), own.error)

    def may_have_seen(self, hashes: np.ndarray) -> np.ndarray:
        """[texts] All false unless it has learned from a part of them. Those that are false are surely new."""
        passed = [seen.passes(hashes) for seen in self.filters if seen.overlap(hashes).is_real]
        return np.any([np.zeros(len(hashes), bool), *passed], axis=0)

    def then(self, rows: Iterable[tuple[bytes, Mapping[str, float]]], labels: Sequence[str]) -> "Provenance":
        """After it has learned from these rows too. Each is a text's fingerprint and its cats."""
        fingerprints = []
        counts: Counter[str] = Counter()
        digest = 0  # A sum, so that the order of the rows does not matter.
        for text, cats in rows:
            true = sorted(true_labels(dict(cats)))
            fingerprints.append(text)
            counts.update(true)
            digest += int.from_bytes(blake2b(text + repr(true).encode(), digest_size=8).digest())
        hashes = as_hashes(fingerprints)
        trained = {
            "rows": len(hashes),
            "label_shares": {label: round(counts[label] / max(1, len(hashes)), 6) for label in labels},
            "data_digest": f"{digest % 2**64:016x}",
            "parent": self.trained and {name: self.trained[name] for name in ("rows", "data_digest")},
        }
        texts = len(np.unique(hashes))
        uncovered = [
            seen
            for seen in self.filters
            if seen.overlap(hashes).share * texts < _COVERED * len(seen.bits) / _BITS_PER_TEXT
        ]
        return Provenance(trained, [SeenTexts.of(hashes), *uncovered])

    def store(self, vocabulary: Vocabulary) -> None:
        vocabulary.states.update(trained=self.trained, seen_texts=len(self.filters))
        vocabulary.arrays = {name: one for name, one in vocabulary.arrays.items() if not name.startswith("seen_texts")}
        vocabulary.arrays |= {f"seen_texts_{i}": np.packbits(seen.bits) for i, seen in enumerate(self.filters)}

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> "Provenance":
        packed = (vocabulary.arrays[f"seen_texts_{i}"] for i in range(vocabulary.states.get("seen_texts", 0)))
        return cls(vocabulary.states.get("trained"), [SeenTexts(np.unpackbits(one).view(bool)) for one in packed])


def as_hashes(fingerprints: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(one[:8] for one in fingerprints), "<u8")
