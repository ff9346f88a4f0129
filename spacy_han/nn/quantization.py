"""Tables whose rows are whole multiples of one step each, as a pretrained table's are until training changes them.

Such a row takes a byte a number in a file. Nothing is rounded in saving: every other row is stored as it is.
"""

from typing import NamedTuple

import torch
from torch import Tensor

_LARGEST_LEVEL = 127
_TABLES = {"embedding.words.weight", "embedding.characters.weight"}


class PackedTable(NamedTuple):
    """A table in which a row is its levels times its step, unless `changed` lists it."""

    levels: Tensor
    """[rows, width] Each number as a multiple of its row's step, in int8."""
    steps: Tensor
    """[rows, 1] Each row's step, in float16."""
    changed: Tensor
    """[changed rows] The indexes of the rows that levels and steps cannot give exactly."""
    values: Tensor
    """[changed rows, width] The changed rows' exact values, in float32."""

    @classmethod
    def of(cls, table: Tensor) -> "PackedTable":
        levels, steps = quantize(table)
        changed = (levels * steps.float() != table).any(1).nonzero()[:, 0]
        return cls(levels, steps, changed, table[changed])

    def unpacked(self) -> Tensor:
        return (self.levels * self.steps.float()).index_copy_(0, self.changed, self.values)

    @property
    def is_smaller(self) -> bool:
        """Return whether the packed table takes less room than the float32 table does."""
        return sum(part.nbytes for part in self) < 4 * self.levels.numel()


def quantize(table: Tensor) -> tuple[Tensor, Tensor]:
    """Return the nearest levels and their steps. Each product has few enough bits to be exact in float32."""
    steps = (table.abs().amax(1, keepdim=True) / _LARGEST_LEVEL).half().clamp(min=1e-7)
    return (table / steps.float()).round().clamp(-_LARGEST_LEVEL, _LARGEST_LEVEL).to(torch.int8), steps


def pack_tables(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the weights with the embedding's tables packed, where that saves room."""
    packed = dict(weights)
    for name in _TABLES & weights.keys():
        table = PackedTable.of(weights[name])
        if table.is_smaller:
            del packed[name]
            packed |= {f"{name}:{field}": part for field, part in table._asdict().items()}
    return packed


def unpack_tables(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    unpacked = dict(weights)
    for name in _TABLES - weights.keys():
        if f"{name}:levels" in weights:
            unpacked[name] = PackedTable(*(unpacked.pop(f"{name}:{field}") for field in PackedTable._fields)).unpacked()
    return unpacked
