"""An optimiser's step on the rows of a plain table that a batch touched, for autograd's tables."""

import numpy as np

from neuralcf.arrays import Codes, Floats, Offsets
from neuralcf.engines.cpu.compiling import inlined, kernel
from neuralcf.engines.cpu.network.optimizers import descend, rule_at
from neuralcf.engines.cpu.simd.matrices import clear
from neuralcf.engines.cpu.simd.memory import Pointer, address, integer, padded, prefetch_all
from neuralcf.engines.cpu.simd.vector import WIDTH, load
from neuralcf.engines.network import OPTIMIZERS, Recipe

_ROWS_AHEAD = 8


class SparseUpdates:
    def __init__(self, table: Floats, moments: Floats, recipe: Recipe) -> None:
        """`moments` is [rows, 2, width]: the mean squares, then the means."""
        self.table, self.moments, self.slot_of = table, moments, np.zeros(len(table), np.int32)
        self.rule = OPTIMIZERS.index(recipe.optimizer), float(recipe.learning_rate)
        self.sums = np.zeros((0, padded(table.shape[1], WIDTH)), np.float32)

    def step(self, rows: Offsets, gradients: Floats, number: int) -> None:
        """A row that is listed several times descends once, along the sum of its gradients."""
        if len(self.sums) <= len(rows):
            self.sums = np.zeros((len(rows) + 1, self.sums.shape[1]), np.float32)
        used, room = np.empty_like(rows), np.zeros((3, self.sums.shape[1]), np.float32)
        count = _sum_rows(rows, gradients, self.slot_of, used, self.sums)
        _descend(self.table, self.moments, used[:count], self.sums, room, *self.rule, number)


@kernel
def _sum_rows(rows: Offsets, gradients: Floats, slot_of: Codes, used: Offsets, sums: Floats) -> int:
    """The sum of `used[n]` goes to `sums[n + 1]`."""
    count = integer(0)
    for at in range(len(rows)):
        if slot_of[rows[at]] == 0:
            used[count], slot_of[rows[at]], count = rows[at], count + 1, count + 1
        total, gradient = address(sums[slot_of[rows[at]]]), address(gradients[at])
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
    room: Floats,
    optimizer: int,
    rate: float,
    number: int,
) -> None:
    """A row passes through `room`, where it is a whole number of vectors wide."""
    rule, width, apart = rule_at(optimizer, rate, number), table.shape[1], room.shape[1]
    for at in range(len(used)):
        coming = used[min(at + _ROWS_AHEAD, len(used) - 1)]
        prefetch_all(address(table[coming]), width)
        prefetch_all(address(moments[coming]), 2 * width)
        weights, squares = address(table[used[at]]), address(moments[used[at]])
        for part, own in enumerate((weights, squares, squares + width)):
            _copy(address(room[part]), own, width)
        for column in range(0, apart, WIDTH):
            descend(rule, address(room) + column, apart, load(address(sums[at + 1]) + column))
        for part, own in enumerate((weights, squares, squares + width)):
            _copy(own, address(room[part]), width)
        clear(address(sums[at + 1]), apart)


@inlined
def _copy(out: Pointer, source: Pointer, count: int) -> None:
    for at in range(count):
        out[at] = source[at]
