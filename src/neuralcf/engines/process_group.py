"""Collective operations among the processes of one job. This module loads without PyTorch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from neuralcf.extras import import_extra

Value = TypeVar("Value")
Number = TypeVar("Number", int, float)


class ProcessGroup:
    """A group of one process, and the base class of `engines.torch.distributed`'s group.

    Every rank must make the same calls, in the same order.
    """

    rank = 0
    size = 1

    def all_gather(self, value: Value) -> list[Value]:
        """Return every rank's value, in the order of the ranks."""
        return [value]

    def gather(self, rank: int, value: Value) -> list[Value]:
        """Return every rank's value on `rank`, and an empty list on the others."""
        return [value]

    def total(self, value: Number) -> Number:
        """Return the sum of every rank's value."""
        return sum(self.all_gather(value))

    def sum_gradients(self, dense: list[Any], tables: list[Any]) -> None:
        """All-reduce the gradients of dense parameters and of sparse embedding tables, in place."""


SINGLE_PROCESS = ProcessGroup()


def torchrun_place() -> tuple[int, int]:
    """Return this process's rank and the world size under torchrun, or else (0, 1)."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


@contextmanager
def process_group(distributed: bool, device: Any) -> Iterator[ProcessGroup]:
    """Yield the group of torchrun's processes if `distributed`, or else the single process."""
    if not distributed:
        yield SINGLE_PROCESS
        return
    import_extra("torch", "torch")
    from neuralcf.engines.torch.distributed import joined

    with joined(device) as group:
        yield group
