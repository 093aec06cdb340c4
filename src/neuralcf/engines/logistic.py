"""Logistic regression on a few signals."""

import numpy as np

from neuralcf.arrays import Array

_NEWTON_STEPS = 12


def sigmoid(margins: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(margins / 2))


def logistic(coefficients: Array, signals: Array) -> Array:
    return sigmoid(coefficients[:-1] @ signals + coefficients[-1])


def fit_logistic(signals: Array, outcomes: Array) -> Array:
    """With an L2 of 1, by Newton's method."""
    design = np.vstack([signals, np.ones(len(outcomes))])
    coefficients = np.zeros(len(design))
    for _ in range(_NEWTON_STEPS):
        chances = logistic(coefficients, signals)
        curvature = design * chances * (1 - chances) @ design.T + np.eye(len(design))
        coefficients -= np.linalg.solve(curvature, design @ (chances - outcomes) + coefficients)
    return coefficients.astype(np.float32)
