"""Which rows a model is measured on, and what it says of them. Copies of a text always go together."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

SMALL_CORPUS = 3000
"""Up to this many documents, each can get a held-out score at little cost."""
MOST_TO_FOLD = 10_000
"""Up to this many, the cost is worth paying where decisions need many held-out rows."""


class Prediction(NamedTuple):
    """Of one branch, or with a second axis of all branches."""

    logits: np.ndarray
    familiarity: np.ndarray


class HeldOut(NamedTuple):
    """Each row's prediction from a model that did not learn from it. Calibration, the report and `audit` read it."""

    prediction: Prediction
    targets: np.ndarray
    """[documents, labels] NaN where a label is unknown."""
    groups: np.ndarray | None = None
    """[documents] A number that near-copies share."""

    def rows(self, chosen: np.ndarray) -> "HeldOut":
        groups = None if self.groups is None else self.groups[chosen]
        return HeldOut(Prediction(*(array[chosen] for array in self.prediction)), self.targets[chosen], groups)

    def independent(self) -> "HeldOut":
        """One row of each group. A bound on a share would take copies for more evidence."""
        return self if self.groups is None else self.rows(np.unique(self.groups, return_index=True)[1])


def fingerprint(text: str) -> bytes:
    """Equal for texts that differ only in case or spacing."""
    return blake2b("".join(text.casefold().split()).encode(), digest_size=10).digest()


def lacks_most_labels(counts: Sequence[int]) -> bool:
    """Whether rows, of which each label has `counts`, are of only a part of the model's task.

    A fair sample of many labels misses some too. It is known by its many labels that have a single row.
    """
    present = sum(map(bool, counts))
    return bool(2 * present <= len(counts) and 5 * list(counts).count(1) <= max(present, 5))


def split(
    fingerprints: Sequence[bytes], labels: Sequence[Sequence[str]], shares: dict[str, float], seed: int
) -> list[str]:
    """Each row's part: a key of `shares`, or "train". Rows with one fingerprint count under their rarest label."""
    copies = defaultdict(list)
    for i, key in enumerate(fingerprints):
        copies[key].append(i)
    frequency = Counter(label for row in labels for label in row)
    strata = defaultdict(list)
    for key in sorted(copies):  # So that the order of the file does not matter.
        names = (label for i in copies[key] for label in labels[i])
        strata[min(names, key=lambda label: (frequency[label], label), default="")].append(copies[key])

    parts, rng = ["train"] * len(fingerprints), random.Random(seed)
    owed = dict.fromkeys(shares, 0.0)  # Carried from label to label, so that rounding does not add up.
    for _, groups in sorted(strata.items(), key=lambda item: (len(item[1]), item[0])):
        rng.shuffle(groups)
        for name, share in shares.items():
            owed[name] = min(owed[name], 1) + share * sum(map(len, groups))
        for group in groups[1:]:  # Every label keeps an example to train on.
            if part := next((name for name in shares if owed[name] >= len(group) - 0.5), None):
                owed[part] -= len(group)
                for i in group:
                    parts[i] = part
    return parts


def folds(groups: np.ndarray, targets: np.ndarray, count: int) -> list[np.ndarray]:
    """Masks of the rows to leave out in turn. `groups` has each row's first copy. A fold gets its share of a label."""
    leaders = np.unique(groups)
    dealt = leaders[np.argsort(np.nan_to_num(targets[leaders]).argmax(1), kind="stable")]
    return [np.isin(groups, dealt[fold::count]) for fold in range(min(count, len(leaders)))]


def shared_fingerprints(fingerprints: Sequence[bytes], groups: np.ndarray) -> list[bytes]:
    """For `split`: every row of a group takes the same one, whatever the rows' order."""
    lowest = dict(sorted(zip(groups.tolist(), fingerprints), reverse=True))
    return [lowest[group] for group in groups.tolist()]
