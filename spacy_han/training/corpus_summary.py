"""What `convert` tells about a corpus."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import log, warn
from ..io.records import Source, list_places
from ..io.tables import Place
from ..labels.spelling import list_labels
from ..report.terminal import format_table

_LABELS_LISTED = 15
_MANY_NEAR_COPIES = 0.05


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
    group: int | None = None
    """Near-copies share it."""


def describe(items: Sequence[Item], labels: list[str], multi_label: bool) -> None:
    parts = [part for part in ("train", "dev", "test") if any(item.part == part for item in items)]
    counts = Counter((label, item.part) for item in items for label in item.true)
    totals = Counter(item.part for item in items)
    rows: list[list[Any]] = [[label, *(counts[label, part] for part in parts)] for label in labels]
    if len(rows) > _LABELS_LISTED:
        rows.sort(key=lambda row: -row[1])
        rows[2:-2] = [[f"({len(rows) - 4:,} more)", *np.sum([row[1:] for row in rows[2:-2]], 0).tolist()]]
    rows.append(["(documents)", *(totals[part] for part in parts)])
    lengths = np.array([item.tokens for item in items])
    log.info(f"{len(labels)} labels, {'any number' if multi_label else 'one'} for each document")
    log.info(format_table(["label", *parts], rows))
    log.info(
        f"Tokens a document: shortest {lengths.min():,}, median {int(np.median(lengths)):,}, "
        f"95% within {int(np.percentile(lengths, 95)):,}, longest {lengths.max():,}"
    )
    _describe_copies(items)
    if untrained := [label for label in labels if not counts[label, "train"]]:
        warn(f"No training example has these labels: {list_labels(untrained)}")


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
    seen = {item.group for item in items if item.part == "train"} - {None}
    held_out = [i for i in items if i.part != "train"]
    near = [item.place for item in held_out if item.group in seen]
    if len(near) - len(leaks) > max(1, _MANY_NEAR_COPIES * len(held_out)):
        warn(
            f"Dev or test texts with a near-copy in train: {list_places(near)}. They flatter the scores and the "
            "threshold. Remove them, or give all rows as one file and hold out a share, as with `dev=0.1`."
        )
