"""The processes that share one job. This one is alone; `torch.distributed` has the other kind."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from neuralcf.extras import import_extra

Value = TypeVar("Value")
Number = TypeVar("Number", int, float)


class ProcessGroup:
    """Every member must make the same calls, in the same order."""

    rank, size = 0, 1

    def all_gather(self, value: Value) -> list[Value]:
        """Each member's value, by rank."""
        return [value]

    def gather(self, rank: int, value: Value) -> list[Value]:
        """The same for one member, and nothing for the others."""
        return [value]

    def total(self, value: Number) -> Number:
        return sum(self.all_gather(value))

    def sum_gradients(self, dense: list[Any], tables: list[Any]) -> None:
        pass


SINGLE_PROCESS = ProcessGroup()


def torchrun_place() -> tuple[int, int]:
    """This process's rank among those that torchrun started, and their number."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


@contextmanager
def process_group(distributed: bool, device: Any) -> Iterator[ProcessGroup]:
    if not distributed:
        yield SINGLE_PROCESS
        return
    import_extra("torch", "torch")
    from neuralcf.engines.torch.distributed import joined

    with joined(device) as group:
        yield group
