"""What `convert` tells about a corpus."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from wasabi import table

from ..errors import log, warn
from ..io.records import Source, list_places
from ..io.tables import Place


@dataclass(slots=True)
class Item:
    """A row, with its text and its labels' values left on disk."""

    source: Source
    place: Place
    offset: int
    characters: int
    fingerprint: bytes
    true: tuple[str, ...]
    part: str | None
    tokens: int = 0


def describe(items: Sequence[Item], labels: list[str], multi_label: bool) -> None:
    parts = [part for part in ("train", "dev", "test") if any(item.part == part for item in items)]
    counts = Counter((label, item.part) for item in items for label in item.true)
    totals = Counter(item.part for item in items)
    rows = [[label, *(counts[label, part] for part in parts)] for label in labels]
    rows.append(["(documents)", *(totals[part] for part in parts)])
    lengths = np.array([item.tokens for item in items])
    log.info(f"{len(labels)} labels, {'any number' if multi_label else 'one'} for each document")
    log.info(table(rows, header=["label", *parts], divider=True, aligns=["l", *"r" * len(parts)]))
    log.info(
        f"Tokens a document: shortest {lengths.min():,}, median {int(np.median(lengths)):,}, "
        f"95% within {int(np.percentile(lengths, 95)):,}, longest {lengths.max():,}"
    )
    _describe_copies(items)
    if untrained := [label for label in labels if not counts[label, "train"]]:
        warn(f"No training example has these labels: {', '.join(untrained)}")


def _describe_copies(items: Sequence[Item]) -> None:
    copies = defaultdict(list)
    for item in items:
        copies[item.fingerprint].append(item)
    groups = [group for group in copies.values() if len(group) > 1]
    repeats = [item.place for group in groups for item in group[1:]]
    conflicts = [item.place for group in groups if any(i.true != group[0].true for i in group) for item in group]
    log.info(f"Duplicates of an earlier text: {list_places(repeats) if repeats else 0}")
    log.info(f"Duplicates with conflicting labels: {list_places(conflicts) if conflicts else 0}")
    trained = [group for group in groups if any(item.part == "train" for item in group)]
    if leaks := [item.place for group in trained for item in group if item.part != "train"]:
        warn(f"Dev or test texts that are also in train, and flatter scores: {list_places(leaks)}")
