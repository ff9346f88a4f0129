"""The record of what a model learned from, in a form that gives no text away."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from ..labels.spelling import true_labels
from ..text.near_copies import fingerprint
from .saved_state import SavedState

_BITS_PER_TEXT = 2
_FEWEST_TEXTS = 10
_NOISE = 3.0  # Standard errors.
_COVERED = 0.8
USUAL_REPEATS = 0.15
"""The share of distinct texts that new traffic may repeat from training. Rows with more do not stand for it."""
_MARKERS = re.compile(r"\A(?:\s*(?:\w{1,12} ?[:：]|\[[^\]\n]{1,30}\]|>))+")
_LAST_SENTENCE = re.compile(r"(?<=[.!?。！？])[^.!?。！？]+[.!?。！？]*\Z")


class Overlap(NamedTuple):
    """The estimated share of some texts that a filter holds."""

    share: float
    error: float
    """The standard error that the share has if it is really 0."""

    @property
    def is_real(self) -> bool:
        return self.share > _NOISE * self.error


class Learned(NamedTuple):
    """The extent to which a model has learned from some texts. Every figure and threshold checks it first."""

    share: float | None
    """The estimated share of the distinct texts that were learned. None if that is unknown, or they are too few."""
    rows: np.ndarray
    """[texts] The rows to leave out, if the model has learned from some. The rest are surely new, and a fair sample."""

    @property
    def flatters(self) -> bool:
        """Return whether the model has learned more of the texts than new traffic would repeat."""
        return bool(self.rows.any() and self.share and self.share > USUAL_REPEATS)


def text_forms(text: str) -> bytes:
    """Return the hashes of a text as it is, and of what it was before it was forwarded, headed or signed.

    The five hashes have 8 bytes each. The last four are of the text without leading markers such as "Fwd:", "[urgent]"
    or ">", without its first line, without its last line, and without its last sentence. Any of those that is no
    different, or empty, has the hash 0.
    """
    text = text.strip()
    head, tail = text[:-200], text[-200:]
    cut = _MARKERS.sub("", text), text.partition("\n")[2], text.rpartition("\n")[0], head + _LAST_SENTENCE.sub("", tail)
    return fingerprint(text)[:8] + b"".join(fingerprint(form)[:8] if "" != form != text else bytes(8) for form in cut)


class SeenTexts(NamedTuple):
    """A one-hash Bloom filter of learned texts. Two in five other texts pass it too, so it says little about any."""

    bits: np.ndarray

    @classmethod
    def of(cls, hashes: np.ndarray) -> "SeenTexts":
        # The size is rounded up to whole bytes, and is at least one, since the filter is saved as packed bits.
        bits = np.zeros(8 * -(-_BITS_PER_TEXT * len(np.unique(hashes)) // 8) or 8, bool)
        bits[hashes % np.uint64(len(bits))] = True
        return cls(bits)

    def passes(self, hashes: np.ndarray) -> np.ndarray:
        return self.bits[hashes % np.uint64(len(self.bits))]

    def overlap(self, hashes: np.ndarray) -> Overlap:
        """Estimate the share of the distinct `hashes` that the filter holds, allowing for those that pass by chance."""
        hashes = np.unique(hashes)
        chance = self.bits.mean()
        error = np.sqrt(chance / (1 - chance) / len(hashes))
        return Overlap(float((self.passes(hashes).mean() - chance) / (1 - chance)), float(error))

    def is_covered_by(self, hashes: np.ndarray) -> bool:
        """Return whether most of what the filter holds is among `hashes`."""
        return self.overlap(hashes).share * len(np.unique(hashes)) >= _COVERED * len(self.bits) / _BITS_PER_TEXT


class Provenance(NamedTuple):
    """A summary of a model's training rows, with filters of the texts and groups that it learned from."""

    trained: dict[str, Any] | None = None
    """The contents of `meta["trained"]` without the date, so that one seed gives one model file."""
    filters: Sequence[SeenTexts] = ()
    """The model's own filter, then those of earlier models that it continues and whose rows it has not relearned."""
    group_column: str | None = None
    """The column of groups by which the model, and every model that it continues, was trained."""
    group_filters: Sequence[SeenTexts] = ()
    """The filters of the cells of `group_column`, in the same order as `filters`."""

    def learned(self, forms: Iterable[bytes]) -> Learned:
        """Find which texts the model has learned from, given the `text_forms` of each."""
        rows = [np.frombuffer(row, "<u8") for row in forms]
        hashes = np.array(rows).reshape(len(rows), -1) if rows else np.zeros((0, 1), np.uint64)
        texts = len(np.unique(hashes[:, 0]))
        is_learned = np.zeros(len(hashes), bool)
        if not self.filters or texts < _FEWEST_TEXTS:
            return Learned(None, is_learned)
        share = 0.0
        for form, form_hashes in enumerate(hashes.T):
            has_form = form_hashes != 0
            for age, seen in enumerate(self.filters if has_form.any() else ()):
                overlap = seen.overlap(form_hashes[has_form])
                if overlap.is_real:
                    is_learned |= has_form & seen.passes(form_hashes)
                # The uncut text and the model's own filter always give an estimate. Any other pair must beat noise.
                if overlap.is_real or form == age == 0:
                    share += overlap.share * len(np.unique(form_hashes[has_form])) / texts
        return Learned(float(np.clip(share, 0, 1)), is_learned)

    def may_know_groups(self, column: str, digests: Sequence[bytes | None]) -> np.ndarray:
        """Return, for the digest of each cell of a column of groups, whether the model may have learned that group.

        A row with no digest is in no group. If the model recorded another column or none, it may know any group.
        """
        is_in_group = np.array(list(map(bool, digests)))
        if column != self.group_column:
            return is_in_group
        hashes = as_hashes(digest or bytes(8) for digest in digests)
        return is_in_group & np.any([seen.passes(hashes) for seen in self.group_filters], axis=0)

    def with_groups(self, column: str, fingerprints: Sequence[bytes], earlier: "Provenance | None") -> "Provenance":
        """Return a copy that records the groups being learned, unless those of the `earlier` model are unknown."""
        if not fingerprints or earlier and earlier.group_column != column:
            return self
        filters = _merged(as_hashes(fingerprints), earlier.group_filters if earlier else ())
        return self._replace(group_column=column, group_filters=filters)

    @classmethod
    def of_rows(
        cls, rows: Iterable[tuple[bytes, Mapping[str, float]]], labels: Sequence[str], earlier: "Provenance | None"
    ) -> "Provenance":
        """Describe a model that learns from these rows, each a text's fingerprint and its cats."""
        earlier = earlier or cls()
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
            "parent": earlier.trained and {name: earlier.trained[name] for name in ("rows", "data_digest")},
        }
        return cls(trained, _merged(hashes, earlier.filters))

    def store(self, saved_state: SavedState) -> None:
        saved_state.states.update(trained=self.trained, group_column=self.group_column)
        saved_state.arrays = {name: array for name, array in saved_state.arrays.items() if not name.startswith("seen_")}
        for kind, filters in ("seen_texts", self.filters), ("seen_groups", self.group_filters):
            saved_state.states[kind] = len(filters)
            saved_state.arrays |= {f"{kind}_{i}": np.packbits(seen.bits) for i, seen in enumerate(filters)}

    @classmethod
    def of(cls, saved_state: SavedState) -> "Provenance":
        states = saved_state.states

        def filters(kind: str) -> list[SeenTexts]:
            packed = (saved_state.arrays[f"{kind}_{i}"] for i in range(states.get(kind, 0)))
            return [SeenTexts(np.unpackbits(bits).view(bool)) for bits in packed]

        return cls(states.get("trained"), filters("seen_texts"), states.get("group_column"), filters("seen_groups"))


def _merged(hashes: np.ndarray, earlier: Sequence[SeenTexts]) -> list[SeenTexts]:
    """Return a filter of these hashes, and the earlier filters that it does not replace."""
    return [SeenTexts.of(hashes), *(seen for seen in earlier if not seen.is_covered_by(hashes))]


def as_hashes(fingerprints: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(digest[:8] for digest in fingerprints), "<u8")
