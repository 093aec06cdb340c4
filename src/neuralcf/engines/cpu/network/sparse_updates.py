"""Sparse optimiser steps on the CPU, for the embedding tables that autograd trains."""

import numpy as np

from neuralcf.arrays import Codes, Floats, Offsets
from neuralcf.engines.cpu.compiling import inlined, kernel
from neuralcf.engines.cpu.network.optimizers import descend, rule_at
from neuralcf.engines.cpu.simd.matrices import clear
from neuralcf.engines.cpu.simd.memory import Pointer, address, integer, padded, prefetch_all
from neuralcf.engines.cpu.simd.vector import WIDTH, load
from neuralcf.engines.network import OPTIMIZERS, Recipe

# A batch's rows are scattered in memory, so each is fetched this many rows early.
_PREFETCH_ROWS = 8


class SparseUpdates:
    """Updates only a batch's rows of an embedding table, in place.

    `moments` is [rows, 2, width]: each row's second moment, then its first.
    """

    def __init__(self, table: Floats, moments: Floats, recipe: Recipe) -> None:
        self.table = table
        self.moments = moments
        self.slot_of = np.zeros(len(table), np.int32)
        self.rule = OPTIMIZERS.index(recipe.optimizer), float(recipe.learning_rate)
        self.sums = np.zeros((0, padded(table.shape[1], WIDTH)), np.float32)

    def step(self, rows: Offsets, gradients: Floats, step: int) -> None:
        """Update the listed rows. A repeated row is updated once, by the sum of its gradients."""
        if len(self.sums) <= len(rows):
            self.sums = np.zeros((len(rows) + 1, self.sums.shape[1]), np.float32)
        used = np.empty_like(rows)
        scratch = np.zeros((3, self.sums.shape[1]), np.float32)
        count = _sum_rows(rows, gradients, self.slot_of, used, self.sums)
        _descend(self.table, self.moments, used[:count], self.sums, scratch, *self.rule, step)


@kernel
def _sum_rows(rows: Offsets, gradients: Floats, slot_of: Codes, used: Offsets, sums: Floats) -> int:
    """Sum the gradients of each distinct row `used[n]` into `sums[n + 1]`. Returns their count."""
    count = integer(0)
    for at in range(len(rows)):
        if slot_of[rows[at]] == 0:
            used[count] = rows[at]
            count += 1
            slot_of[rows[at]] = count
        total = address(sums[slot_of[rows[at]]])
        gradient = address(gradients[at])
        for column in range(gradients.shape[1]):
            total[column] += gradient[column]
    for at in range(count):
        slot_of[used[at]] = 0
    return int(count)


@kernel
def _descend(
    table: Floats,
    moments: Floats,
    used: Offsets,
    sums: Floats,
    scratch: Floats,
    optimizer: int,
    rate: float,
    step: int,
) -> None:
    """Update the `used` rows, each by way of `scratch`, where it is padded to whole vectors."""
    rule = rule_at(optimizer, rate, step)
    width = table.shape[1]
    padded_width = scratch.shape[1]
    for at in range(len(used)):
        upcoming = used[min(at + _PREFETCH_ROWS, len(used) - 1)]
        prefetch_all(address(table[upcoming]), width)
        prefetch_all(address(moments[upcoming]), 2 * width)
        weights = address(table[used[at]])
        squares = address(moments[used[at]])
        for part, own in enumerate((weights, squares, squares + width)):
            _copy(address(scratch[part]), own, width)
        for column in range(0, padded_width, WIDTH):
            descend(
                rule, address(scratch) + column, padded_width, load(address(sums[at + 1]) + column)
            )
        for part, own in enumerate((weights, squares, squares + width)):
            _copy(own, address(scratch[part]), width)
        clear(address(sums[at + 1]), padded_width)


@inlined
def _copy(out: Pointer, source: Pointer, count: int) -> None:
    for at in range(count):
        out[at] = source[at]
