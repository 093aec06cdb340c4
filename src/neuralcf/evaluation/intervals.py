"""Confidence intervals over users."""

import math
from typing import NamedTuple

from neuralcf.arrays import Array

CONFIDENCE = 0.95


class Interval(NamedTuple):
    """A mean, and how far its interval reaches on each side. One user gives no margin."""

    mean: float
    margin: float | None

    @classmethod
    def of(cls, values: Array) -> "Interval":
        """Student's t interval. Of two models' differences by user, it is the paired one."""
        from scipy.special import stdtrit

        if (users := len(values)) < 2:
            return cls(float(values.mean()), None)
        quantile = stdtrit(users - 1, (1 + CONFIDENCE) / 2)
        return cls(float(values.mean()), float(quantile * values.std(ddof=1) / math.sqrt(users)))

    @property
    def low(self) -> float | None:
        return None if self.margin is None else self.mean - self.margin

    @property
    def high(self) -> float | None:
        return None if self.margin is None else self.mean + self.margin

    @property
    def excludes_zero(self) -> bool:
        return self.margin is not None and abs(self.mean) > self.margin
