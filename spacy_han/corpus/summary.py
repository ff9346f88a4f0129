"""What `convert` tells about a corpus."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from wasabi import table

from .labels import Labels
from .records import list_places

_HAN_SCRIPT = re.compile("[\u4e00-\u9fff]")


@dataclass(slots=True)
class Item:
    """A row, with its text left on disk."""

    path: Path
    place: int | str
    offset: int
    characters: int
    fingerprint: bytes
    labels: Labels
    complete: bool
    part: str | None
    tokens: int = 0

    @property
    def true(self) -> list[str]:
        return sorted(label for label, value in self.labels.items() if value)


@dataclass
class Summary:
    labels: list[str] = field(default_factory=list)
    multi_label: bool = False
    lines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def check_script(self, lang: str, texts: Sequence[str]) -> None:
        sample = "".join(text[:500] for text in texts)
        if lang not in ("zh", "ja") and len(_HAN_SCRIPT.findall(sample)) > 0.2 * len(sample):
            self.warnings.append(f"The text looks Chinese, but the language is '{lang}'. Use --lang zh.")

    def describe(self, items: Sequence[Item]) -> None:
        parts = [part for part in ("train", "dev", "test") if any(item.part == part for item in items)]
        counts = Counter((label, item.part) for item in items for label in item.true)
        totals = Counter(item.part for item in items)
        rows = [[label, *(counts[label, part] for part in parts)] for label in self.labels]
        rows.append(["(documents)", *(totals[part] for part in parts)])
        lengths = np.array([item.tokens for item in items])
        self.lines += [
            f"{len(self.labels)} labels, {'any number' if self.multi_label else 'one'} for each document",
            table(rows, header=["label", *parts], divider=True, aligns=["l", *"r" * len(parts)]),
            f"Tokens a document: shortest {lengths.min():,}, median {int(np.median(lengths)):,}, "
            f"95% within {int(np.percentile(lengths, 95)):,}, longest {lengths.max():,}",
        ]
        if untrained := [label for label in self.labels if not counts[label, "train"]]:
            self.warnings.append(f"No training example has these labels: {', '.join(untrained)}")
        known = set(self.labels)
        for separator in "|;,":
            if any(separator in label and {p.strip() for p in label.split(separator)} & known for label in known):
                self.warnings.append(f"Some labels look like lists. If they are, use --label-separator '{separator}'.")
        self._describe_copies(items)

    def _describe_copies(self, items: Sequence[Item]) -> None:
        copies = defaultdict(list)
        for item in items:
            copies[item.fingerprint].append(item)
        groups = [group for group in copies.values() if len(group) > 1]
        repeats = [item.place for group in groups for item in group[1:]]
        conflicts = [item.place for group in groups if any(i.true != group[0].true for i in group) for item in group]
        self.lines.append(f"Duplicates of an earlier text: {list_places(repeats) if repeats else 0}")
        self.lines.append(f"Duplicates with conflicting labels: {list_places(conflicts) if conflicts else 0}")
        trained = [group for group in groups if any(item.part == "train" for item in group)]
        if leaks := [item.place for group in trained for item in group if item.part != "train"]:
            self.warnings.append(f"Dev or test texts that are also in train, and flatter scores: {list_places(leaks)}")
