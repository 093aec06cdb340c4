"""A narrow tower, forward and backward, on a tile of rows that stays in registers."""

import triton
import triton.language as tl

from neuralcf.engines.triton.functions import activate, before_activation


@triton.jit
def grid(down: tl.tensor, width: tl.constexpr) -> tl.tensor:
    """Return the offsets of the rows `down` of a row-major matrix."""
    return down[:, None] * width + tl.arange(0, width)[None, :]


@triton.jit
def bias_at(plan: tl.constexpr, layer: tl.constexpr) -> tl.constexpr:
    """Return the offset of a hidden layer's bias in the table."""
    return plan.layers_at[layer + 1] - plan.tiles[layer + 1]


@triton.jit
def values_of(
    sums: tl.tensor, table: tl.tensor, units: tl.tensor, plan: tl.constexpr, layer: tl.constexpr
) -> tl.tensor:
    """Return the values of some units of a hidden layer: add their biases, and activate."""
    y = activate(sums + tl.load(table + bias_at(plan, layer) + units)[None, :], plan.activation)
    if plan.activation == "sigmoid":  # Padding would come out at a half, and start to learn.
        y = tl.where(units[None, :] < plan.units[layer + 1], y, 0.0)
    return y


@triton.jit
def deltas_of(
    d_values: tl.tensor,
    values: tl.tensor,
    gradients: tl.tensor,
    units: tl.tensor,
    plan: tl.constexpr,
    layer: tl.constexpr,
) -> tl.tensor:
    """Backpropagate through `values_of`, and add to the gradient of the bias."""
    delta = before_activation(d_values, values, plan.activation)
    tl.atomic_add(gradients + bias_at(plan, layer) + units, tl.sum(delta, 0), sem="relaxed")
    return delta


@triton.jit
def forward(table: tl.tensor, x: tl.tensor, plan: tl.constexpr) -> "tuple[tl.tensor, ...]":
    """Return the input, and each hidden layer's values."""
    values: "tuple[tl.tensor, ...]" = (x,)  # noqa: UP037 (Triton would evaluate it)
    for layer in tl.static_range(plan.depth):
        places = plan.layers_at[layer] + grid(tl.arange(0, x.shape[1]), plan.tiles[layer + 1])
        sums = tl.dot(x, tl.load(table + places))
        x = values_of(sums, table, tl.arange(0, sums.shape[1]), plan, layer)
        values += (x,)
    return values


@triton.jit
def backward(
    table: tl.tensor,
    gradients: tl.tensor,
    values: "tuple[tl.tensor, ...]",
    delta: tl.tensor,
    plan: tl.constexpr,
) -> tl.tensor:
    """Add the layers' gradients. Takes the gradient of the last values, and returns the input's."""
    for layer in tl.static_range(plan.depth - 1, -1, -1):
        inputs = tl.arange(0, plan.tiles[layer])
        units = tl.arange(0, plan.tiles[layer + 1])
        delta = deltas_of(delta, values[layer + 1], gradients, units, plan, layer)
        places = plan.layers_at[layer] + grid(inputs, plan.tiles[layer + 1])
        tl.atomic_add(gradients + places, tl.dot(tl.trans(values[layer]), delta), sem="relaxed")
        delta = tl.dot(delta, tl.trans(tl.load(table + places)))
    return delta
