"""Confidence intervals over users."""

import math
from typing import NamedTuple

from neuralcf.arrays import Array

CONFIDENCE = 0.95


class Interval(NamedTuple):
    """A mean and the half-width of its 95% interval, which is None for a single user."""

    mean: float
    margin: float | None

    @classmethod
    def of(cls, values: Array) -> "Interval":
        """Return Student's t interval. For differences by user, that is the paired interval."""
        from scipy.special import stdtrit

        if (users := len(values)) < 2:
            return cls(float(values.mean()), None)
        quantile = stdtrit(users - 1, (1 + CONFIDENCE) / 2)
        return cls(float(values.mean()), float(quantile * values.std(ddof=1) / math.sqrt(users)))

    @property
    def low(self) -> float | None:
        """The lower end of the interval."""
        return None if self.margin is None else self.mean - self.margin

    @property
    def high(self) -> float | None:
        """The upper end of the interval."""
        return None if self.margin is None else self.mean + self.margin

    @property
    def excludes_zero(self) -> bool:
        """Whether the mean differs significantly from zero."""
        return self.margin is not None and abs(self.mean) > self.margin
