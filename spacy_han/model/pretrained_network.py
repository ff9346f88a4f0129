"""The file format of a pretrained network, and the networks that the package ships.

The file is safetensors: the embedding's and the network's weights, and the keys of the embedding's tables. Its metadata
has the format, the table's unit and width, and the network's shape. A model copies the whole file, and never reads it
again.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..errors import HanError
from ..nn.han import HAN
from ..nn.quantization import pack_tables, unpack_tables
from .embeddings.tables import TableState
from .saved_state import SavedState

FORMAT = 1
_FOLDER = Path(__file__).parent.parent / "weights"
_KEYS = "keys."


class Shape(NamedTuple):
    """The sizes of a HAN with shortcuts, whose outputs are a vector for each document."""

    cell: str
    word_hidden: int
    sentence_hidden: int
    key_width: int
    outputs: int
    by_length: bool = False

    def build(self, width: int) -> HAN:
        return HAN(width, **self._asdict(), shortcuts=True)


class PretrainedNetwork(NamedTuple):
    unit: str
    """The unit that the embedding's table lists: "words" or "characters"."""
    width: int
    shape: Shape
    keys: dict[str, np.ndarray]
    """The keys of the rows after the first, for each of the embedding's tables."""
    weights: dict[str, Tensor]
    """The weights, under the names that they have in a classifier."""

    @classmethod
    def read(cls, path: Path) -> "PretrainedNetwork":
        try:
            with safe_open(path, "pt") as file:
                facts: dict[str, Any] = json.loads(file.metadata()["spacy_han"])
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if facts["format"] > FORMAT:
                raise HanError(f"{path} was written by a newer spacy-han. Upgrade it.")
            names = [name for name in tensors if name.startswith(_KEYS)]
            keys = {name.removeprefix(_KEYS): tensors.pop(name).numpy().view(np.uint64).copy() for name in names}
            return cls(facts["unit"], facts["width"], Shape(**facts["shape"]), keys, unpack_tables(tensors))
        except (OSError, SafetensorError, KeyError, TypeError) as error:
            raise HanError(
                f"Cannot read a pretrained network from {path}. Set the model's `pretrained` to null, or to a file "
                f"that the `pretrain` workflow wrote. ({error})"
            ) from error

    def write(self, path: Path) -> None:
        keys = {_KEYS + name: torch.from_numpy(array.view(np.int64)) for name, array in self.keys.items()}
        facts = {"format": FORMAT, "unit": self.unit, "width": self.width, "shape": self.shape._asdict()}
        save_file(pack_tables(self.weights) | keys, path, {"spacy_han": json.dumps(facts)})

    def describe_tables(self, saved_state: SavedState) -> None:
        """Store all that an embedding needs in order to be loaded in this network's shape."""
        saved_state.put(TableState(self.width, with_network=True))
        for name, keys in self.keys.items():
            saved_state.set_lookup(name, keys, spare=1)


def shipped_network(lang: str) -> Path | None:
    path = _FOLDER / f"{lang}.safetensors"
    return path if path.exists() else None
