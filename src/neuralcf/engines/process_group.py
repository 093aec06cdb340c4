"""Collective operations among the processes of one job. This module loads without PyTorch."""

from typing import Any, TypeVar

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
