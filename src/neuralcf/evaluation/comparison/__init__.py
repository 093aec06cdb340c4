"""Several models on one split."""

from neuralcf.evaluation.comparison.compare import compare
from neuralcf.evaluation.comparison.result import Comparison

__all__ = ["Comparison", "compare"]
