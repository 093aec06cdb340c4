"""Activations and losses, on tiles."""

from typing import Any

import triton
import triton.language as tl


def constant(value: Any) -> Any:
    """Mark a value as known at compile time. Triton 3.6 needs it said of each member of a tuple."""
    if not isinstance(value, tuple):
        return tl.constexpr(value)
    return getattr(value, "_make", tuple)(map(constant, value))


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    """Return the logistic function of `x`, in a form that cannot overflow."""
    small = tl.exp(-tl.abs(x))
    return tl.where(x < 0, small, 1.0) / (1 + small)


@triton.jit
def activate(x: tl.tensor, activation: tl.constexpr) -> tl.tensor:
    """Apply the named activation."""
    if activation == "relu":
        y = tl.maximum(x, 0.0)
    elif activation == "tanh":
        y = 2 * sigmoid(2 * x) - 1
    else:
        y = sigmoid(x)
    return y


@triton.jit
def before_activation(delta: tl.tensor, y: tl.tensor, activation: tl.constexpr) -> tl.tensor:
    """Backpropagate `delta` through the activation whose output was `y`."""
    if activation == "relu":
        delta = tl.where(y > 0, delta, 0.0)
    elif activation == "tanh":
        delta *= 1 - y * y
    else:
        delta *= y * (1 - y)
    return delta


@triton.jit
def _probit(margin: tl.tensor) -> "tuple[tl.tensor, tl.tensor]":
    """Return the log of the normal distribution function, and that log's derivative."""
    log_density = -0.5 * margin * margin - 0.9189385332
    right = 0.5 + 0.5 * tl.erf(tl.maximum(margin, -2.5) * 0.7071067812)
    # In the tail `right` loses its digits, and Laplace's continued fraction takes over.
    far = tl.maximum(-margin, 2.5)
    ratio = far
    for term in tl.static_range(14):
        ratio = far + (14 - term) / ratio
    log_right = tl.where(margin < -2.5, log_density - tl.log(ratio), tl.log(right))
    return log_right, tl.where(margin < -2.5, ratio, tl.exp(log_density) / right)


@triton.jit
def losses_and_gradients(
    scores: tl.tensor, weights: tl.tensor, plan: tl.constexpr, rows: tl.constexpr
) -> "tuple[tl.tensor, tl.tensor]":
    """Return each row's weighted loss, and its gradient with respect to the score.

    Negatives have weights below zero. A BPR negative is in the row after its positive.
    """
    signs = tl.where(weights < 0, -1.0, 1.0)
    margins = scores * signs
    if plan.loss == "bpr":
        leads = tl.sum(tl.reshape(margins, (rows // 2, 2)), 1)
        margins = tl.reshape(tl.broadcast_to(leads[:, None], (rows // 2, 2)), (rows,))
    if plan.output == "identity":
        errors = margins - tl.where(weights > 0, 1.0, 0.0)
        losses, gradients = errors * errors, 2 * errors
    else:
        if plan.output == "probit":
            log_right, d_log_right = _probit(margins)
        else:
            log_right = tl.minimum(margins, 0.0) - tl.log(1 + tl.exp(-tl.abs(margins)))
            d_log_right = sigmoid(-margins)
        if plan.loss == "squared":
            right = tl.exp(log_right)
            losses, gradients = (1 - right) * (1 - right), -2 * (1 - right) * right * d_log_right
        else:
            losses, gradients = -log_right, -d_log_right
    if plan.loss == "bpr":
        losses *= 0.5  # Both rows of a pair have its loss.
    return losses * tl.abs(weights), gradients * weights
