"""Saves and loads a checkpoint: all that `--resume` needs, in one file that is replaced whole.

Format 1 is safetensors. Its tensors are each trained component's bytes and the optimiser's arrays, and its
metadata holds the format number, the progress and the update counts as JSON.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from spacy.language import Language
from thinc.api import Model, Optimizer, get_current_ops, xp2torch

from ..errors import HanError
from ..io.outputs import Outputs
from ..pipeline.components import thinc_models
from ..pipeline.devices import current_device

FORMAT = 1
_STORES = ("mom1", "mom2", "averages")


@dataclass
class Progress:
    steps: int = 0
    """The number of updates so far. With the seed, it also gives the place in the data."""
    best_loss: float | None = None
    best_steps: int = 0
    finished: bool = False
    best_alone: dict[str, float] | None = None
    """The dev accuracy of each part of the best model."""


def _owners(nlp: Language) -> dict[tuple[str, int], str]:
    """Name each thinc node and shim by its place in the pipeline, since their ids differ from run to run."""
    names = {}
    for name, model in thinc_models(nlp).items():
        for i, node in enumerate(model.walk()):
            names["node", node.id] = f"{name}/{i}"
            names |= {("shim", shim.id): f"{name}/{i}.{j}" for j, shim in enumerate(node.shims)}
    return names


def _name(owners: dict[tuple[str, int], str], nodes: dict[int, Model], key: tuple[int, str]) -> str:
    """Return a name for an optimiser's key, which is the id of a node or shim and the name of its parameter."""
    # Nodes and shims are numbered apart, so an id alone does not say which it is.
    kind = "node" if key[0] in nodes and key[1] in nodes[key[0]].param_names else "shim"
    return f"{owners[kind, key[0]]}|{key[1]}"


def save_checkpoint(outputs: Outputs, path: Path, nlp: Language, optimizer: Optimizer, progress: Progress) -> None:
    owners = _owners(nlp)
    models = thinc_models(nlp)
    nodes = {node.id: node for model in models.values() for node in model.walk()}
    tensors = {
        f"model|{name}": torch.from_numpy(np.frombuffer(model.to_bytes(), np.uint8).copy())
        for name, model in models.items()
    }
    for store in _STORES:
        for key, value in (getattr(optimizer, store) or {}).items():
            kind, tensor = ("torch", value) if torch.is_tensor(value) else ("thinc", xp2torch(value))
            tensors[f"{store}|{kind}|{_name(owners, nodes, key)}"] = tensor.cpu().contiguous()
    counts = {_name(owners, nodes, key): count for key, count in optimizer.nr_update.items()}
    with outputs.writing(path) as draft:
        draft.touch()
        usual_mode = draft.stat().st_mode  # safetensors would let only the owner read it.
        save_file(tensors, draft, {"spacy_han": json.dumps([FORMAT, asdict(progress), counts])})
        draft.chmod(usual_mode)


def load_checkpoint(path: Path, nlp: Language, optimizer: Optimizer) -> Progress:
    try:
        with safe_open(path, "pt") as file:
            # The state is the progress, and then the update counts.
            version, *state = json.loads(file.metadata()["spacy_han"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise HanError(f"{path} is cut short or damaged. Train again with `force=True`.") from error
    if version > FORMAT:
        raise HanError(f"{path} was written by a newer spacy-han. Upgrade it.")
    for name, model in thinc_models(nlp).items():
        model.from_bytes(tensors.pop(f"model|{name}").numpy().tobytes())
    ids = {name: number for (_, number), name in _owners(nlp).items()}

    def key(name: str) -> tuple[int, str]:
        owner, parameter = name.split("|")
        return ids[owner], parameter

    for name, tensor in tensors.items():
        store, kind, rest = name.split("|", 2)
        value = tensor.to(current_device()) if kind == "torch" else get_current_ops().asarray(tensor.numpy())
        getattr(optimizer, store)[key(rest)] = value
    optimizer.nr_update.update({key(name): count for name, count in state[1].items()})
    return Progress(**state[0])
