"""The optimisers' update rules on a SIMD vector of weights, for all CPU kernels."""

from typing import NamedTuple

import numpy as np

from neuralcf.engines.cpu.compiling import inlined
from neuralcf.engines.cpu.simd.memory import Pointer
from neuralcf.engines.cpu.simd.vector import Vector, load, sqrt, store
from neuralcf.engines.network import ADAM_DECAYS, EPSILON, OPTIMIZERS, RMSPROP_DECAY

ADAM, ADAGRAD, RMSPROP, SGD = map(OPTIMIZERS.index, ("adam", "adagrad", "rmsprop", "sgd"))
MOMENTS = {"adam": 2, "adagrad": 1, "rmsprop": 1, "sgd": 0}
"""How many running values each optimiser keeps for a weight."""

_MEAN_DECAY, _SQUARE_DECAY = ADAM_DECAYS


class Rule(NamedTuple):
    """An optimiser's constants at one step. `kind` indexes `OPTIMIZERS`."""

    kind: int
    rate: np.float32
    epsilon: np.float32


@inlined
def rule_at(kind: int, rate: float, step: int) -> Rule:
    """Return the rule at a step, from 1. Adam's bias corrections fold into the rate and epsilon."""
    epsilon = EPSILON
    if kind == ADAM:
        root = np.sqrt(1 - _SQUARE_DECAY ** float(step))
        rate = rate * root / (1 - _MEAN_DECAY ** float(step))
        epsilon = epsilon * root
    return Rule(kind, np.float32(rate), np.float32(epsilon))


@inlined
def descend(rule: Rule, weights: Pointer, moment_stride: int, gradient: Vector) -> None:
    """Update one vector of weights and its moments, in place.

    The second moment lies `moment_stride` floats after the weights, and the first as far again.
    """
    step = gradient
    if rule.kind != SGD:
        squares = weights + moment_stride
        square = gradient * gradient
        if rule.kind == ADAM:
            square = _SQUARE_DECAY * load(squares) + (1 - _SQUARE_DECAY) * square
            step = _MEAN_DECAY * load(squares + moment_stride) + (1 - _MEAN_DECAY) * gradient
            store(squares + moment_stride, step)
        elif rule.kind == RMSPROP:
            square = RMSPROP_DECAY * load(squares) + (1 - RMSPROP_DECAY) * square
        else:
            square = load(squares) + square
        store(squares, square)
        step = step / (sqrt(square) + rule.epsilon)
    store(weights, load(weights) - rule.rate * step)
