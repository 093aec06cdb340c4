"""The history network's layers, from the running sums to the queries, forward and backward."""

from typing import NamedTuple

import numpy as np

from neuralcf.arrays import Floats
from neuralcf.engines.cpu.compiling import compiled, inlined
from neuralcf.engines.cpu.simd.matrices import (
    NO_FLOOR,
    add_scaled,
    by_rows,
    dot,
    multiply,
    transpose,
    transposed_view,
    zeros_like,
)
from neuralcf.engines.cpu.simd.memory import Pointer, address
from neuralcf.engines.cpu.simd.vector import WIDTH, if_below, load, splat, store, total
from neuralcf.engines.history import NORM_EPSILON

BLOCK = 96
"""The examples that go through the layers together: few enough to stay in the cache."""
_ONE = np.float32(1)


class Layers(NamedTuple):
    """Each layer's matrix, with its bias as a last row. Gradients have the same form."""

    mix: Floats
    up: Floats
    down: Floats


class Activations(NamedTuple):
    """What the forward pass computes for a block, or the loss's gradients with respect to it."""

    inverse_std: Floats
    normed: Floats
    hidden: Floats
    queries: Floats

    @classmethod
    def of(cls, layers: Layers, rows: int = BLOCK) -> "Activations":
        """Return the memory for so many examples."""
        values = (np.empty((rows, layer.shape[1]), np.float32) for layer in layers)
        return cls(np.empty(rows, np.float32), *values)


@inlined
def sum_scale(decay: np.float32, count: int) -> np.float32:
    """Return 1 over the L2 norm of a running sum's `count` weights."""
    squares = count if decay == 1 else (1 - decay ** min(2 * count, 1024)) / (1 - decay * decay)
    return np.float32(1 / np.sqrt(squares))


@compiled
def _apply(layer: Floats, inputs: Pointer, rows: int, outputs: Floats, floor: np.float32) -> None:
    depth = len(layer) - 1
    width = layer.shape[1]
    factors = by_rows(inputs, depth), by_rows(address(layer), width)
    bias = by_rows(address(layer) + depth * width, 0)
    multiply(by_rows(address(outputs), width), *factors, (rows, depth, width), bias, floor)


@inlined
def _mean(values: Pointer, size: int) -> np.float32:
    sums = splat(0.0)
    for at in range(0, size, WIDTH):
        sums = sums + load(values + at)
    return np.float32(total(sums) / size)


@compiled
def forward(layers: Layers, sums: Pointer, rows: int, out: Activations) -> None:
    """Compute the queries, which are the users' vectors, from so many rows of running sums."""
    width = out.queries.shape[1]
    _apply(layers.mix, sums, rows, out.normed, NO_FLOOR)
    for row in range(rows):
        values = address(out.normed) + row * width
        mean = _mean(values, width)
        for at in range(0, width, WIDTH):
            store(values + at, load(values + at) - mean)
        out.inverse_std[row] = 1 / np.sqrt(dot(values, values, width) / width + NORM_EPSILON)
        for at in range(0, width, WIDTH):
            store(values + at, load(values + at) * out.inverse_std[row])
    _apply(layers.up, address(out.normed), rows, out.hidden, np.float32(0))
    _apply(layers.down, address(out.hidden), rows, out.queries, NO_FLOOR)
    add_scaled(address(out.queries), address(out.normed), _ONE, rows * width)


@compiled
def transpose_layer(layer: Floats, out: Floats) -> None:
    """Write the transpose of a layer's matrix, which `backward` reads, to the start of `out`."""
    depth = len(layer) - 1
    width = layer.shape[1]
    transpose(by_rows(address(out), depth), by_rows(address(layer), width), depth, width)


@compiled
def _back(
    transposed: Floats, gradient: Floats, inputs: Pointer, deltas: Floats, rows: int, out: Pointer
) -> None:
    """Add to one layer's `gradient`, and then write the deltas of its inputs to `out`."""
    depth = len(gradient) - 1
    width = gradient.shape[1]
    matrix = by_rows(address(gradient), width)
    outgoing = by_rows(address(deltas), width)
    flipped = transposed_view(by_rows(inputs, depth))
    multiply(matrix, flipped, outgoing, (depth, rows, width), matrix, NO_FLOOR)
    for row in range(rows):
        add_scaled(matrix.data + depth * width, outgoing.data + row * width, _ONE, width)
    incoming = by_rows(out, depth)
    back = by_rows(address(transposed), depth)
    multiply(incoming, outgoing, back, (rows, width, depth), zeros_like(incoming), NO_FLOOR)


@compiled
def backward(
    transposed: Layers,
    sums: Pointer,
    rows: int,
    values: Activations,
    deltas: Activations,
    gradients: Layers,
) -> None:
    """Backpropagate `deltas.queries`. It adds to `gradients`, and replaces `sums` by their own."""
    width = values.queries.shape[1]
    hidden = address(deltas.hidden)
    _back(transposed.down, gradients.down, address(values.hidden), deltas.queries, rows, hidden)
    for at in range(0, rows * values.hidden.shape[1], WIDTH):
        is_active = if_below(0.0, load(address(values.hidden) + at), 1.0, 0.0)
        store(hidden + at, load(hidden + at) * is_active)
    normed = address(deltas.normed)
    _back(transposed.up, gradients.up, address(values.normed), deltas.hidden, rows, normed)
    add_scaled(normed, address(deltas.queries), _ONE, rows * width)
    for row in range(rows):
        delta = normed + row * width
        value = address(values.normed) + row * width
        mean = _mean(delta, width)
        along = np.float32(dot(delta, value, width) / width)
        for at in range(0, width, WIDTH):
            centred = load(delta + at) - mean - along * load(value + at)
            store(delta + at, centred * values.inverse_std[row])
    _back(transposed.mix, gradients.mix, sums, deltas.normed, rows, sums)
