"""A seeded, stratified split that keeps copies of a text together."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from hashlib import blake2b


def fingerprint(text: str) -> bytes:
    """Equal for texts that differ only in case or spacing."""
    return blake2b("".join(text.casefold().split()).encode(), digest_size=10).digest()


def split(
    fingerprints: Sequence[bytes], labels: Sequence[Sequence[str]], shares: dict[str, float], seed: int
) -> list[str]:
    """Each row's part: a key of `shares`, or "train". A row counts under its rarest label."""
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
