"""A tower that is too wide for the registers, a strip of each layer's units at a time.

Its values pass through `traces`, which has the input, and then each layer's deltas and its values.
The caller multiplies those into the matrices' gradients. `operands` are the matrices in the
traces' type.
"""

import triton
import triton.language as tl

from neuralcf.engines.gpu.embeddings import inputs_of, scatter_inputs
from neuralcf.engines.gpu.tower import deltas_of, grid, values_of


@triton.jit
def _own(trace: tl.tensor, rows: tl.constexpr, width: tl.constexpr, units: tl.tensor) -> tl.tensor:
    """Some columns of this program's rows."""
    first = trace + tl.program_id(0).to(tl.int64) * (rows * width)
    return first + (tl.arange(0, rows)[:, None] * width + units[None, :])


@triton.jit
def _whole(trace: tl.tensor, rows: tl.constexpr, width: tl.constexpr) -> tl.tensor:
    tl.debug_barrier()  # Threads go on to read what others wrote.
    return tl.load(_own(trace, rows, width, tl.arange(0, width)))


@triton.jit
def _strip(width: tl.constexpr, most: tl.constexpr) -> tl.tensor:
    size: tl.constexpr = width if width < most else most
    return tl.arange(0, size)


@triton.jit
def forward(
    table: tl.tensor,
    operands: tl.tensor,
    traces: "tuple[tl.tensor, ...]",
    user: tl.tensor,
    item: tl.tensor,
    plan: tl.constexpr,
    strip: tl.constexpr,
) -> tl.tensor:
    """The tower's share of the scores."""
    rows: tl.constexpr = user.shape[0]
    for first in range(0, plan.tiles[0], strip):
        columns = first + _strip(plan.tiles[0], strip)
        inputs = inputs_of(table, user, item, columns, plan)
        tl.store(_own(traces[0], rows, plan.tiles[0], columns), inputs)
    scores = tl.zeros((rows,), tl.float32)
    for layer in tl.static_range(plan.depth):
        scores += _layer(table, operands, traces, plan, layer, rows, strip)
    return scores


@triton.jit
def _layer(
    table: tl.tensor,
    operands: tl.tensor,
    traces: "tuple[tl.tensor, ...]",
    plan: tl.constexpr,
    layer: tl.constexpr,
    rows: tl.constexpr,
    strip: tl.constexpr,
) -> tl.tensor:
    width: tl.constexpr = plan.tiles[layer + 1]
    x, scores = _whole(traces[2 * layer], rows, plan.tiles[layer]), tl.zeros((rows,), tl.float32)
    matrix = operands + plan.layers_at[layer] + tl.arange(0, x.shape[1])[:, None] * width
    for first in range(0, width, strip):
        units = first + _strip(width, strip)
        y = values_of(tl.dot(x, tl.load(matrix + units[None, :])), table, units, plan, layer)
        tl.store(_own(traces[2 * layer + 2], rows, width, units), y)
        if layer + 1 == plan.depth:
            scores += tl.sum(y * tl.load(table + plan.layers_at[layer + 1] + units)[None, :], 1)
    return scores


@triton.jit
def backward(
    table: tl.tensor,
    operands: tl.tensor,
    gradients: tl.tensor,
    traces: "tuple[tl.tensor, ...]",
    user: tl.tensor,
    item: tl.tensor,
    slopes: tl.tensor,
    live: tl.tensor,
    l2: tl.tensor,
    plan: tl.constexpr,
    strip: tl.constexpr,
) -> None:
    """From the loss's slope at each score to the gradients of the embeddings."""
    rows: tl.constexpr = user.shape[0]
    top: tl.constexpr = plan.tiles[plan.depth]
    tl.debug_barrier()
    for first in range(0, top, strip):
        units = first + _strip(top, strip)
        output = plan.layers_at[plan.depth] + units
        y = tl.load(_own(traces[2 * plan.depth], rows, top, units)).to(tl.float32)
        tl.atomic_add(gradients + output, tl.sum(y * slopes, 0), sem="relaxed")
        back = slopes * tl.load(table + output)[None, :]
        back = deltas_of(back, y, gradients, units, plan, plan.depth - 1)
        tl.store(_own(traces[2 * plan.depth - 1], rows, top, units), back)
    for layer in tl.static_range(plan.depth - 1, 0, -1):
        _layer_back(operands, gradients, traces, plan, layer, rows, strip)
    delta = _whole(traces[1], rows, plan.tiles[1])
    for first in range(0, plan.tiles[0], strip):
        columns = first + _strip(plan.tiles[0], strip)
        sums = tl.dot(delta, tl.trans(tl.load(operands + grid(columns, plan.tiles[1]))))
        scatter_inputs(table, gradients, user, item, columns, sums, live, l2, plan)


@triton.jit
def _layer_back(
    operands: tl.tensor,
    gradients: tl.tensor,
    traces: "tuple[tl.tensor, ...]",
    plan: tl.constexpr,
    layer: tl.constexpr,
    rows: tl.constexpr,
    strip: tl.constexpr,
) -> None:
    """From a layer's deltas to those of the layer before."""
    width: tl.constexpr = plan.tiles[layer]
    delta = _whole(traces[2 * layer + 1], rows, plan.tiles[layer + 1])
    for first in range(0, width, strip):
        units = first + _strip(width, strip)
        matrix = tl.load(operands + plan.layers_at[layer] + grid(units, delta.shape[1]))
        y = tl.load(_own(traces[2 * layer], rows, width, units)).to(tl.float32)
        back = deltas_of(tl.dot(delta, tl.trans(matrix)), y, gradients, units, plan, layer - 1)
        tl.store(_own(traces[2 * layer - 1], rows, width, units), back)
