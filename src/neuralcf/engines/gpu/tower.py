"""The hidden layers, forward and backward, on a tile of rows.

`operands` are the layers' weights in the type that they are multiplied in. A narrow tower stays in
registers. A wide one passes through `traces`, which has each layer's inputs and then its deltas,
and leaves it to the caller to multiply those into the matrices' gradients.
"""

import triton
import triton.language as tl

from neuralcf.engines.gpu.functions import activate, before_activation


@triton.jit
def grid(down: tl.tensor, width: tl.constexpr) -> tl.tensor:
    """The places of some rows of a matrix."""
    return down[:, None] * width + tl.arange(0, width)[None, :]


@triton.jit
def _times(
    x: tl.tensor,
    matrix: tl.tensor,
    outputs: tl.constexpr,
    flipped: tl.constexpr,
    traces: "tuple[tl.tensor, ...] | None",
    number: tl.constexpr,
) -> tl.tensor:
    """`x @ matrix`, or `x @ matrix.T`. With `traces`, `x` is kept in the one with this `number`."""
    rows: tl.constexpr = x.shape[0]
    inputs: tl.constexpr = x.shape[1]
    down: tl.constexpr = 1 if flipped else outputs
    columns = matrix + tl.arange(0, outputs)[None, :] * (inputs if flipped else 1)
    if traces is None:
        y = tl.dot(x, tl.load(columns + tl.arange(0, inputs)[:, None] * down))
    else:
        trace = _own_rows(traces[number], rows, inputs)
        tl.store(trace + grid(tl.arange(0, rows), inputs), x.to(trace.dtype.element_ty))
        tl.debug_barrier()  # Threads go on to read what others wrote.
        stride: tl.constexpr = 16 if inputs == 16 else 32
        y = tl.zeros((rows, outputs), tl.float32)
        for first in range(0, inputs, stride):
            some = first + tl.arange(0, stride)
            left = tl.load(trace + tl.arange(0, rows)[:, None] * inputs + some[None, :])
            y = tl.dot(left, tl.load(columns + some[:, None] * down), y)
    return y


@triton.jit
def _own_rows(trace: tl.tensor, rows: tl.constexpr, width: tl.constexpr) -> tl.tensor:
    return trace + tl.program_id(0).to(tl.int64) * (rows * width)


@triton.jit
def _bias(plan: tl.constexpr, layer: tl.constexpr) -> tl.tensor:
    return plan.layers_at[layer + 1] - plan.tiles[layer + 1] + tl.arange(0, plan.tiles[layer + 1])


@triton.jit
def forward(
    table: tl.tensor,
    operands: tl.tensor,
    x: tl.tensor,
    traces: "tuple[tl.tensor, ...] | None",
    plan: tl.constexpr,
) -> "tuple[tl.tensor, ...]":
    """The input, and each hidden layer's values."""
    values: "tuple[tl.tensor, ...]" = (x,)  # noqa: UP037 (Triton would evaluate it)
    for layer in tl.static_range(plan.depth):
        matrix = operands + plan.layers_at[layer]
        x = _times(x, matrix, plan.tiles[layer + 1], False, traces, 2 * layer)
        x = activate(x + tl.load(table + _bias(plan, layer))[None, :], plan.activation)
        if plan.activation == "sigmoid":  # Padding would come out at a half, and start to learn.
            x = tl.where(tl.arange(0, x.shape[1])[None, :] < plan.units[layer + 1], x, 0.0)
        values += (x,)
    return values


@triton.jit
def backward(
    operands: tl.tensor,
    gradients: tl.tensor,
    values: "tuple[tl.tensor, ...]",
    delta: tl.tensor,
    traces: "tuple[tl.tensor, ...] | None",
    plan: tl.constexpr,
) -> tl.tensor:
    """From the gradient of the last layer's values to that of the input."""
    for layer in tl.static_range(plan.depth - 1, -1, -1):
        y = values[layer + 1]
        if traces is not None and layer + 1 < plan.depth:  # Read back, to spare the registers.
            trace = _own_rows(traces[2 * layer + 2], y.shape[0], y.shape[1])
            y = tl.load(trace + grid(tl.arange(0, y.shape[0]), y.shape[1])).to(tl.float32)
        delta = before_activation(delta, y, plan.activation)
        tl.atomic_add(gradients + _bias(plan, layer), tl.sum(delta, 0), sem="relaxed")
        if traces is None:
            places = plan.layers_at[layer] + grid(tl.arange(0, plan.tiles[layer]), y.shape[1])
            tl.atomic_add(gradients + places, tl.dot(tl.trans(values[layer]), delta), sem="relaxed")
        matrix = operands + plan.layers_at[layer]
        delta = _times(delta, matrix, plan.tiles[layer], True, traces, 2 * layer + 1)
    return delta
