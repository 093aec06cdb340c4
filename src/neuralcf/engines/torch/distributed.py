"""A team of processes, on torch.distributed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from neuralcf.engines.team import Team, Value


@contextmanager
def joined(device: torch.device | None) -> Iterator["ProcessTeam"]:
    """Join the processes that torchrun started. A group that the caller made is left standing."""
    is_ours = not dist.is_initialized()
    if device is not None and device.type == "cuda":
        torch.cuda.set_device(device)
    if is_ours:
        dist.init_process_group("nccl" if device is not None and device.type == "cuda" else "gloo")
    try:
        yield ProcessTeam()
        if is_ours:  # Gloo's threads need the interpreter's lock, which closing the group may hold.
            dist.barrier()
    finally:
        if is_ours:
            dist.destroy_process_group()


class ProcessTeam(Team):
    def __init__(self) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()

    def everyone(self, value: Value) -> list[Value]:
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def collected_at(self, rank: int, value: Value) -> list[Value]:
        values: list[Any] = [None] * self.size if self.rank == rank else []
        dist.gather_object(value, values or None, rank)
        return values

    def sum_gradients(self, dense: list[Tensor], tables: list[Tensor]) -> None:
        """The dense gradients travel as one message, and of each table only the touched rows."""
        sparse = [table.grad.coalesce() for table in tables if table.grad is not None]
        own = [torch.zeros_like(one) if one.grad is None else one.grad for one in dense]
        counts = [*dense, *tables][0].new_zeros(len(sparse), self.size)
        counts[:, self.rank] = counts.new_tensor([len(one.values()) for one in sparse])
        message = torch.cat([one.flatten() for one in (counts, *own)])
        dist.all_reduce(message)
        counts, *sums = message.split([one.numel() for one in (counts, *own)])  # type: ignore[no-untyped-call]
        for weight, gradient in zip(dense, sums, strict=True):
            weight.grad = gradient.view_as(weight)
        lengths = counts.view(-1, self.size).int().tolist()
        for table, gradient, sizes in zip(tables, sparse, lengths, strict=True):
            table.grad = self._summed_rows(gradient, sizes)

    def _summed_rows(self, gradient: Tensor, sizes: list[int]) -> Tensor:
        """A row's number travels in the bits of one more float."""
        rows = torch.cat([gradient.indices().T.int().view(torch.float32), gradient.values()], 1)
        rows = torch.nn.functional.pad(rows, (0, 0, 0, max(sizes) - len(rows)))
        parts = [torch.empty_like(rows) for _ in sizes]
        dist.all_gather(parts, rows)
        rows = torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])
        numbers = rows[:, 0].view(torch.int32).long()[None]
        return torch.sparse_coo_tensor(numbers, rows[:, 1:], gradient.shape, check_invariants=False)
