"""The update rules, a vector of weights at a time."""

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
    """An optimiser at one step."""

    kind: int
    rate: np.float32
    epsilon: np.float32


@inlined
def rule_at(kind: int, rate: float, step: int) -> Rule:
    """Steps count from 1. Adam's bias corrections fold into the rate and epsilon."""
    epsilon = EPSILON
    if kind == ADAM:
        root = np.sqrt(1 - _SQUARE_DECAY ** float(step))
        rate, epsilon = rate * root / (1 - _MEAN_DECAY ** float(step)), epsilon * root
    return Rule(kind, np.float32(rate), np.float32(epsilon))


@inlined
def descend(rule: Rule, weights: Pointer, apart: int, gradient: Vector) -> None:
    """Update a vector of weights. Its mean square lies `apart` floats on, its mean as far again."""
    step = gradient
    if rule.kind != SGD:
        squares, square = weights + apart, gradient * gradient
        if rule.kind == ADAM:
            square = _SQUARE_DECAY * load(squares) + (1 - _SQUARE_DECAY) * square
            step = _MEAN_DECAY * load(squares + apart) + (1 - _MEAN_DECAY) * gradient
            store(squares + apart, step)
        elif rule.kind == RMSPROP:
            square = RMSPROP_DECAY * load(squares) + (1 - RMSPROP_DECAY) * square
        else:
            square = load(squares) + square
        store(squares, square)
        step = step / (sqrt(square) + rule.epsilon)
    store(weights, load(weights) - rule.rate * step)
