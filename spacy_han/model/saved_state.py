"""The state that the parts of a classifier save besides their weights."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from .._util.hashing import Lookup, count_keys

State = TypeVar("State", bound=Any)


@dataclass
class SavedState:
    """All that a classifier's shape depends on besides its settings.

    Each part declares its own state as a `NamedTuple` of JSON values. A field that is added later needs a default.
    """

    labels: int
    """The number of labels."""
    states: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def put(self, state: Any) -> None:
        self.states.update(state._asdict())

    def get(self, kind: type[State]) -> State:
        return kind(**{name: self.states[name] for name in kind._fields if name in self.states})

    def set_lookup(self, name: str, keys: np.ndarray, spare: int) -> None:
        self.arrays[name], self.states[f"spare_{name}"] = keys, spare

    def add_keys(self, name: str, batches: Iterable[np.ndarray], most: int, least: int = 1) -> np.ndarray:
        """Add and return up to `most` new keys for a lookup, commonest first. Each occurs at least `least` times."""
        lookup = self.lookup(name)
        keys, _ = count_keys(batches, least)
        # A key that the lookup does not list falls in one of its first `spare` rows.
        keys = keys[lookup(keys) < lookup.spare][: max(0, most)]
        self.arrays[name] = np.concatenate([lookup.keys, keys])
        return keys

    def lookup(self, name: str) -> Lookup:
        return Lookup(self.arrays[name], self.states[f"spare_{name}"])
