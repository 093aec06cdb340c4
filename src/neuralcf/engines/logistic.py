"""Logistic regression on a few features."""

import numpy as np

from neuralcf.arrays import Array

# Newton's method converges quadratically, so a fixed dozen steps need no stopping rule.
_NEWTON_STEPS = 12


def sigmoid(logits: Array) -> Array:
    """Return the logistic function of `logits`, in a form that cannot overflow."""
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


def logistic(coefficients: Array, features: Array) -> Array:
    """Return the predicted probability for each column of `features`."""
    return sigmoid(coefficients[:-1] @ features + coefficients[-1])


def fit_logistic(features: Array, labels: Array) -> Array:
    """Return the coefficients, intercept last, fitted by Newton's method with an L2 of 1.

    `features` has a row for each feature and a column for each example.
    """
    design = np.vstack([features, np.ones(len(labels))])
    coefficients = np.zeros(len(design))
    for _ in range(_NEWTON_STEPS):
        probabilities = logistic(coefficients, features)
        hessian = design * probabilities * (1 - probabilities) @ design.T + np.eye(len(design))
        coefficients -= np.linalg.solve(hessian, design @ (probabilities - labels) + coefficients)
    return coefficients.astype(np.float32)
