"""One optimiser step for a PyTorch module, by the settings of a thinc `Optimizer`.

Dense weights take PyTorch's fused Adam. Tables take row-wise Adagrad on the rows that the batch read.
The state stays in the `Optimizer`'s own dictionaries, so a new optimiser starts afresh, as users expect.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from thinc.api import Optimizer, torch2xp, xp2torch
from torch import Tensor, nn
from torch.optim.adam import adam

from ..nn.embeddings import SparseTable

Key = tuple[int, str]

# Averaging a table touches every row, so it is done only this often once training is under way.
_AVERAGE_TABLES_EVERY = 8


@torch.no_grad()
def step(module: nn.Module, optimizer: Optimizer, owner: int) -> None:
    """Update each parameter that has a gradient. `owner` is the shim's id, which keys its state in the optimiser."""
    dense: dict[float, list[tuple[Key, Tensor]]] = defaultdict(list)  # The key is the learn-rate scale.
    updated = []
    for name, parameter, table, scale in _parameters(module):
        if parameter.grad is None:
            continue
        key = owner, name
        updated.append((key, parameter, table))
        if table is None:
            dense[scale].append((key, parameter))
        else:
            _adagrad_rows(table, optimizer, key)
    plain_adam = optimizer.b1 > 0 and optimizer.b2 > 0 and not optimizer.use_radam
    for scale, group in dense.items():
        (_fused_adam if plain_adam else _thinc_rule)(group, optimizer, scale)
    for key, parameter, table in updated:
        parameter.grad = None
        torch.autograd.graph.increment_version(parameter)  # Caches check it, and fused kernels may not raise it.
        optimizer.nr_update[key] += 1
        if optimizer.averages is not None:
            _average(optimizer.averages, key, parameter, optimizer.nr_update[key], sparse=table is not None)


@torch.no_grad()
def pass_gradients(module: nn.Module, collect: Callable[..., Any], owner: int) -> None:
    """Hand each parameter and its gradient to `collect`, which `nlp.rehearse` passes in place of an optimiser.

    thinc then updates the collected weights in place.
    """
    for name, parameter, _, scale in _parameters(module):
        if parameter.grad is not None and scale:
            key = owner, f"{name}{tuple(parameter.shape)}"
            collect(key, torch2xp(parameter.detach()), torch2xp(parameter.grad.to_dense().contiguous()))
            parameter.grad = None
            torch.autograd.graph.increment_version(parameter)


def averaged_parameters(module: nn.Module, averages: dict[Any, Any], owner: int) -> list[tuple[nn.Parameter, Tensor]]:
    pairs = ((parameter, averages.get((owner, name))) for name, parameter in module.named_parameters())
    return [(weights, average) for weights, average in pairs if average is not None and average.shape == weights.shape]


def _parameters(
    module: nn.Module, prefix: str = "", scale: float = 1.0
) -> Iterator[tuple[str, nn.Parameter, SparseTable | None, float]]:
    """Yield each parameter's name, the parameter, its table if it has one, and its learn-rate scale.

    The scale is that of the nearest module above the parameter that has one. Frozen submodules are skipped.
    """
    scale = getattr(module, "learn_rate_scale", scale)
    for name, parameter in module.named_parameters(recurse=False):
        yield prefix + name, parameter, module if isinstance(module, SparseTable) else None, scale
    for name, child in module.named_children():
        if getattr(child, "frozen", False):  # Walking an encoder's layers would take a millisecond.
            continue
        yield from _parameters(child, f"{prefix}{name}.", scale)


def _state(store: dict[Key, Any], key: Key, like: Tensor) -> Tensor:
    """Return the optimiser's state for a parameter, on its device. A new label or word starts with zeros."""
    if key in store:
        store[key] = store[key].to(like.device)
    if key not in store or store[key].shape != like.shape:
        old = store.get(key)
        store[key] = like.new_zeros(like.shape)
        if old is not None and all(before <= now for before, now in zip(old.shape, like.shape)):
            store[key][tuple(map(slice, old.shape))] = old
    return store[key]


def _adagrad_rows(table: SparseTable, optimizer: Optimizer, key: Key) -> None:
    assert table.weight.grad is not None
    rows, values = _summed_by_row(table.weight.grad)
    squares = _state(optimizer.mom2, key, table.weight[:, 0]).index_add_(0, rows, values.square().sum(1))
    rates = (squares[rows] + table.damping).rsqrt_().mul_(-optimizer.learn_rate * table.learn_rate_scale)
    table.weight.index_add_(0, rows, values.mul_(rates[:, None]))


def _summed_by_row(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Return a sparse gradient's rows and values. If a row is listed twice, one entry has the sum and the other 0."""
    if not gradient.is_cuda:
        gradient = gradient.coalesce()
        return gradient.indices()[0], gradient.values()
    # `coalesce` would wait for the device, to learn how many rows are left.
    rows = gradient._indices()[0]
    values = gradient._values()
    entries = torch.arange(len(rows), device=rows.device)
    # One of each row's entries wins the scatter, and all of that row's values are then added to it.
    entry_of_row = rows.new_empty(len(gradient)).scatter_(0, rows, entries)
    return rows, torch.zeros_like(values).index_add_(0, entry_of_row[rows], values)


def _fused_adam(group: list[tuple[Key, Tensor]], optimizer: Optimizer, scale: float) -> None:
    parameters = [parameter for _, parameter in group]
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if optimizer.L2 and not optimizer.L2_is_weight_decay:
        torch._foreach_add_(gradients, parameters, alpha=optimizer.L2)
    if optimizer.grad_clip:  # Tensor by tensor, as thinc clips.
        factors = (optimizer.grad_clip / torch.stack(torch._foreach_norm(gradients))).clamp_(max=1)
        torch._foreach_mul_(gradients, factors.unbind())
    steps = torch.tensor([float(optimizer.nr_update[key]) for key, _ in group])
    adam(
        parameters,
        gradients,
        [_state(optimizer.mom1, key, parameter) for key, parameter in group],
        [_state(optimizer.mom2, key, parameter) for key, parameter in group],
        [],
        list(steps.to(parameters[0].device, non_blocking=True).unbind()),
        fused=True,
        amsgrad=False,
        maximize=False,
        beta1=optimizer.b1,
        beta2=optimizer.b2,
        lr=optimizer.learn_rate * scale,
        eps=optimizer.eps,
        weight_decay=optimizer.L2 if optimizer.L2_is_weight_decay else 0.0,
        decoupled_weight_decay=True,
    )


def _thinc_rule(group: list[tuple[Key, Tensor]], optimizer: Optimizer, scale: float) -> None:
    """Update the parameters by thinc's own rule, for SGD and RAdam.

    The shape is in the key, so that a new label gets new state.
    """
    for (owner, name), parameter in group:
        key = owner, f"{name}{tuple(parameter.shape)}"
        arrays: Any = torch2xp(parameter.detach()), torch2xp(parameter.grad)  # type: ignore[arg-type]
        parameter.copy_(xp2torch(optimizer(key, *arrays, lr_scale=scale)[0]))


def _average(averages: dict[Key, Any], key: Key, parameter: Tensor, updates: int, sparse: bool) -> None:
    """Update a parameter's running average as thinc does, so that it follows about the last tenth of training."""
    every = _AVERAGE_TABLES_EVERY if sparse and updates > 8 * _AVERAGE_TABLES_EVERY else 1
    if key not in averages or averages[key].shape != parameter.shape:
        averages[key] = parameter.detach().clone()
    elif updates % every == 0:
        averages[key] = averages[key].to(parameter.device)
        averages[key].lerp_(parameter, 1 - min(0.9999, (1 + updates) / (10 + updates)) ** every)
