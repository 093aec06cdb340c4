"""Searching a model's settings with Optuna."""

from neuralcf.evaluation.tuning.result import Tuning
from neuralcf.evaluation.tuning.tuner import tune

__all__ = ["Tuning", "tune"]
