"""Data-parallel training under `torchrun`: every rank sums its gradients with the others' before a step."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from thinc.api import Model, torch2xp, xp2torch
from torch import Tensor, nn

from ..errors import HanError
from ..nn.embeddings import SparseTable


@dataclass(frozen=True)
class Ranks:
    """This process's place among the `world` processes that train together."""

    rank: int = 0
    world: int = 1
    device: str = "cpu"

    @property
    def writes(self) -> bool:
        return self.rank == 0

    def from_writer(self, value: Any = None) -> Any:
        """Wait for rank 0, and return its `value` on every rank."""
        box = [value]
        if self.world > 1:
            with _together():
                dist.broadcast_object_list(box)
        return box[0]

    def sum_gradients(self, models: list[Model]) -> None:
        """Sum the models' gradients over all ranks. Every rank must call this at every step, even with no batch."""
        nodes = list({node.id: node for model in models for node in model.walk()}.values())
        modules = [shim._model for node in nodes for shim in node.shims if isinstance(shim._model, nn.Module)]
        tables = [part.weight for module in modules for part in module.modules() if isinstance(part, SparseTable)]
        dense = [
            parameter
            for module in modules
            for parameter in module.parameters()
            if all(parameter is not table for table in tables)
        ]
        with _together():
            dense = [parameter for parameter in dense if parameter.requires_grad]
            for parameter, total in zip(
                dense, self._sum([weight.grad for weight in dense], [weight.shape for weight in dense])
            ):
                parameter.grad = total
            for table in tables:
                if table.requires_grad:
                    table.grad = self._sum_rows(table)
            thinc_params = [(node, name) for node in nodes for name in node.param_names if node.has_param(name)]
            gradients = [xp2torch(node.get_grad(name)) if node.has_grad(name) else None for node, name in thinc_params]
            for (node, name), total in zip(
                thinc_params, self._sum(gradients, [node.get_param(name).shape for node, name in thinc_params])
            ):
                if total is not None:
                    node.set_grad(name, node.ops.asarray_f(torch2xp(total)))  # type: ignore[arg-type]

    def _sum(self, gradients: list[Tensor | None], shapes: list[Any]) -> list[Tensor | None]:
        """Return each gradient's sum over all ranks, sent in one message. A gradient that no rank has stays None."""
        if not gradients:
            return []
        parts = [
            torch.zeros(shape, device=self.device) if gradient is None else gradient
            for gradient, shape in zip(gradients, shapes)
        ]
        present = torch.tensor([float(gradient is not None) for gradient in gradients], device=self.device)
        flat = torch.cat([part.flatten().to(self.device) for part in (*parts, present)])
        dist.all_reduce(flat)
        *totals, present = flat.split([part.numel() for part in (*parts, present)])
        return [
            total.view(shape) if is_present else None
            for total, shape, is_present in zip(totals, shapes, present.tolist())
        ]

    def _sum_rows(self, table: Tensor) -> Tensor | None:
        """Return the sum of a table's sparse gradients over all ranks, or None if no rank touched a row.

        Only the rows that some rank touched are sent. NCCL has no sparse sum, so a mask agrees on them first.
        """
        gradient = None if table.grad is None else table.grad.coalesce()
        touched = torch.zeros(len(table), dtype=torch.uint8, device=table.device)
        if gradient is not None:
            touched[gradient.indices()[0]] = 1
        dist.all_reduce(touched, dist.ReduceOp.MAX)
        rows = touched.nonzero()[:, 0]
        if not len(rows):
            return None
        values = table.new_zeros(len(rows), table.shape[1])
        if gradient is not None:
            values[torch.searchsorted(rows, gradient.indices()[0])] = gradient.values()
        dist.all_reduce(values)
        return torch.sparse_coo_tensor(rows[None], values, table.shape, is_coalesced=True, check_invariants=False)


@contextmanager
def _together() -> Iterator[None]:
    """Report a failed exchange between ranks as a `HanError`."""
    try:
        yield
    except RuntimeError as error:
        raise HanError(f"Another rank has stopped. Its output gives the cause. ({error})") from error


@contextmanager
def join_ranks(gpu: bool) -> Iterator[Ranks]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks()
        return
    # The other ranks wait while rank 0 converts the corpus and trains vectors.
    dist.init_process_group("nccl" if gpu else "gloo", timeout=timedelta(hours=6))
    try:
        yield Ranks(dist.get_rank(), dist.get_world_size(), "cuda" if gpu else "cpu")
    finally:
        dist.destroy_process_group()
