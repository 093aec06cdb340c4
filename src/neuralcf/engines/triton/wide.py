"""A tower that is too wide for the registers takes a kernel for each layer and direction.

Between them, the whole batch's values and deltas lie in memory, in the type of the `operands`.
"""

from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from neuralcf.engines.triton.embeddings import inputs_of, rows_of, scatter_inputs
from neuralcf.engines.triton.functions import constant
from neuralcf.engines.triton.layout import Plan
from neuralcf.engines.triton.sizes import WIDE_TILE
from neuralcf.engines.triton.tower import deltas_of, grid, values_of

TYPES = {"cuda": torch.bfloat16, "cpu": torch.float32}
"""Triton's interpreter cannot multiply bfloat16."""
# Gathering only moves memory, so small programs do: more of them hide its latency.
_ROWS_PER_GATHER = 16


class WideTower:
    """Runs a wide tower on batches of `scored` rows, which is a whole number of tiles."""

    def __init__(self, plan: Plan, scored: int, table: Tensor, gradients: Tensor) -> None:
        self.plan = plan
        self.scored = scored
        self.table = table
        self.gradients = gradients
        zeros = partial(torch.zeros, dtype=TYPES[table.device.type], device=table.device)
        self.operands = zeros(plan.layers_at[-1])
        self._plan = constant(plan)
        self.values = [zeros(scored, width) for width in plan.tiles]
        """The input, and then each layer's."""
        self.deltas = [zeros(scored, width) for width in plan.tiles[1:]]

    def forward(self, batch: tuple[Any, ...]) -> None:
        """Fill `values` for a batch, which is given as `rows_of` takes it."""
        self.operands.copy_(self.table.view(-1)[: len(self.operands)])
        _gather[(self.scored // _ROWS_PER_GATHER,)](
            self.table, self.values[0], *batch, self._plan, _ROWS_PER_GATHER
        )
        for layer in range(self.plan.depth):
            self._launch(_forward, layer + 1, self.table, *self.values[layer : layer + 2], layer)

    def backward(self, batch: tuple[Any, ...], l2: Tensor) -> None:
        """Backpropagate from the last layer's deltas into `gradients`."""
        values = self.values
        deltas = self.deltas
        gradients = self.gradients
        for n in range(self.plan.depth - 1, 0, -1):
            self._launch(_backward, n, gradients, deltas[n], values[n], deltas[n - 1], n)
        self._launch(_scatter, 0, self.table, gradients, deltas[0], *batch, l2)
        for layer, delta in enumerate(deltas):
            gradients.view(-1)[self.plan.matrix(layer)].copy_((values[layer].T @ delta).view(-1))

    def _launch(self, kernel: Any, level: int, *arguments: Any) -> None:
        """Launch a kernel with a program for each tile of `values[level]`."""
        rows, columns, depth, warps, stages = WIDE_TILE
        columns = min(columns, self.plan.tiles[level])
        programs = self.scored // rows * (self.plan.tiles[level] // columns)
        kernel[(programs,)](
            self.operands,
            *arguments,
            self._plan,
            constant((rows, columns, depth)),
            num_warps=warps,
            num_stages=stages,
        )


@triton.jit(do_not_specialize=["number", "count"])
def _gather(
    table: tl.tensor,
    inputs: tl.tensor,
    samples: "tuple[tl.tensor, ...]",
    number: tl.tensor,
    count: tl.tensor,
    sizes: "tuple[tl.tensor, ...]",
    plan: tl.constexpr,
    rows: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * rows + tl.arange(0, rows)
    user, item, _, _ = rows_of(row, samples, number, count, sizes, plan)
    found = inputs_of(
        table, user * plan.width, item * plan.width, tl.arange(0, plan.tiles[0]), plan
    )
    tl.store(inputs + grid(row, plan.tiles[0]), found)


@triton.jit
def _product(
    left: tl.tensor,
    matrix: tl.tensor,
    inputs: tl.constexpr,
    outputs: tl.constexpr,
    flipped: tl.constexpr,
    tile: tl.constexpr,
) -> "tuple[tl.tensor, ...]":
    """Return this program's tile of `left @ matrix` or `left @ matrix.T`, its rows and columns."""
    across: tl.constexpr = outputs // tile[1]
    depth: tl.constexpr = inputs if inputs < tile[2] else tile[2]
    row = (tl.program_id(0) // across).to(tl.int64) * tile[0] + tl.arange(0, tile[0])
    units = tl.program_id(0) % across * tile[1] + tl.arange(0, tile[1])
    sums = tl.zeros((tile[0], tile[1]), tl.float32)
    for first in range(0, inputs, depth):
        some = first + tl.arange(0, depth)
        if flipped:
            right = tl.load(matrix + some[:, None] + units[None, :] * inputs)
        else:
            right = tl.load(matrix + some[:, None] * outputs + units[None, :])
        sums = tl.dot(tl.load(left + row[:, None] * inputs + some[None, :]), right, sums)
    return sums, row, units


@triton.jit
def _forward(
    operands: tl.tensor,
    table: tl.tensor,
    inputs: tl.tensor,
    values: tl.tensor,
    layer: tl.constexpr,
    plan: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    width: tl.constexpr = plan.tiles[layer + 1]
    matrix = operands + plan.layers_at[layer]
    sums, row, units = _product(inputs, matrix, plan.tiles[layer], width, False, tile)
    places = row[:, None] * width + units[None, :]
    tl.store(values + places, values_of(sums, table, units, plan, layer))


@triton.jit
def _backward(
    operands: tl.tensor,
    gradients: tl.tensor,
    deltas: tl.tensor,
    inputs: tl.tensor,
    earlier: tl.tensor,
    layer: tl.constexpr,
    plan: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Backpropagate a layer's deltas to the `earlier` ones, of the layer before."""
    width: tl.constexpr = plan.tiles[layer]
    matrix = operands + plan.layers_at[layer]
    sums, row, units = _product(deltas, matrix, plan.tiles[layer + 1], width, True, tile)
    places = row[:, None] * width + units[None, :]
    values = tl.load(inputs + places).to(tl.float32)
    tl.store(earlier + places, deltas_of(sums, values, gradients, units, plan, layer - 1))


@triton.jit(do_not_specialize=["number", "count"])
def _scatter(
    operands: tl.tensor,
    table: tl.tensor,
    gradients: tl.tensor,
    deltas: tl.tensor,
    samples: "tuple[tl.tensor, ...]",
    number: tl.tensor,
    count: tl.tensor,
    sizes: "tuple[tl.tensor, ...]",
    l2: tl.tensor,
    plan: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Backpropagate the first layer's deltas to the gradients of the embeddings."""
    sums, row, columns = _product(deltas, operands, plan.tiles[1], plan.tiles[0], True, tile)
    user, item, _, live = rows_of(row, samples, number, count, sizes, plan)
    user, item = user * plan.width, item * plan.width
    scatter_inputs(table, gradients, user, item, columns, sums, live[:, None], l2, plan)
