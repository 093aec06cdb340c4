"""The process group of a job on several processes, on torch.distributed."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from itertools import count
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.rendezvous import rendezvous

from neuralcf.engines.process_group import ProcessGroup, Value

_JOBS = count()


@contextmanager
def joined(device: torch.device | None) -> Iterator["TorchProcessGroup"]:
    """Join the processes that torchrun started. A group that the caller made is left standing."""
    on_gpu = device is not None and device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(device)
    with _default_group("nccl" if on_gpu else "gloo"), closing(TorchProcessGroup()) as group:
        yield group
        dist.barrier(group.group)


@contextmanager
def _default_group(backend: str) -> Iterator[None]:
    if dist.is_initialized():
        yield
        return
    store, rank, size = _rendezvous_store()
    # Under the same keys, a second job would find the addresses of the first.
    store = dist.PrefixStore(f"neuralcf/{next(_JOBS)}", store)  # type: ignore[attr-defined]
    dist.init_process_group(backend, store=store, rank=rank, world_size=size)
    try:
        yield
    finally:
        dist.destroy_process_group()


@cache
def _rendezvous_store() -> tuple[Any, int, int]:
    """Return the store, the rank and the world size. Cached, since rank 0 may host the store."""
    store, rank, size = next(rendezvous("env://"))
    return store, rank, size


def _backends_of(group: Any) -> list[Any]:
    return [group._get_backend(device) for device in group._device_types]


class TorchProcessGroup(ProcessGroup):
    """A `ProcessGroup` on a torch.distributed group of its own, whose threads end at `close`.

    Those of the default group may live on, since PyTorch's modules keep references to it. One that
    frees a message while Python exits aborts the process.
    """

    def __init__(self) -> None:
        self.rank = dist.get_rank()
        self.size = dist.get_world_size()
        self.group = dist.new_group(timeout=_backends_of(dist.group.WORLD)[0].options._timeout)

    def close(self) -> None:
        """Destroy the group, and wait for its threads."""
        # Dropped last: in PyTorch 2.4, a group waits for its threads with the lock that they need.
        backends = _backends_of(self.group)
        dist.destroy_process_group(self.group)
        del self.group, backends

    def all_gather(self, value: Value) -> list[Value]:
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, self.group)
        return values

    def gather(self, rank: int, value: Value) -> list[Value]:
        values: list[Any] = [None] * self.size if self.rank == rank else []
        dist.gather_object(value, values or None, rank, self.group)
        return values

    def sum_gradients(self, dense: list[Tensor], tables: list[Tensor]) -> None:
        """All-reduce the dense gradients in one message, and gather the tables' sparse ones."""
        sparse = [table.grad.coalesce() for table in tables if table.grad is not None]
        own = [torch.zeros_like(tensor) if tensor.grad is None else tensor.grad for tensor in dense]
        counts = [*dense, *tables][0].new_zeros(len(sparse), self.size)
        counts[:, self.rank] = counts.new_tensor([len(tensor.values()) for tensor in sparse])
        message = torch.cat([tensor.flatten() for tensor in (counts, *own)])
        dist.all_reduce(message, group=self.group)
        counts, *sums = message.split([tensor.numel() for tensor in (counts, *own)])  # type: ignore[no-untyped-call]
        for weight, gradient in zip(dense, sums, strict=True):
            weight.grad = gradient.view_as(weight)
        lengths = counts.view(-1, self.size).int().tolist()
        for table, gradient, sizes in zip(tables, sparse, lengths, strict=True):
            table.grad = self._summed_rows(gradient, sizes)

    def _summed_rows(self, gradient: Tensor, sizes: list[int]) -> Tensor:
        """Return the sum of all ranks' sparse gradients. A row's index travels as a float."""
        rows = torch.cat([gradient.indices().T.int().view(torch.float32), gradient.values()], 1)
        rows = torch.nn.functional.pad(rows, (0, 0, 0, max(sizes) - len(rows)))
        parts = [torch.empty_like(rows) for _ in sizes]
        dist.all_gather(parts, rows, self.group)
        rows = torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])
        numbers = rows[:, 0].view(torch.int32).long()[None]
        return torch.sparse_coo_tensor(numbers, rows[:, 1:], gradient.shape, check_invariants=False)
