"""Searching for a setting's value: by a quick climb within a fit, or over a range in `tune`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

_MAX_STEPS = 6


@dataclass(frozen=True)
class Range:
    """The values from `low` to `high`, searched on a logarithmic scale if `log`."""

    low: float
    high: float
    log: bool = False
    whole: bool = False

    def rounded(self, value: float) -> float:
        """Return a value to two digits: finer differences are noise, and hard to type."""
        value = float(f"{value:.2g}")
        return round(value) if self.whole else value


Dimension: TypeAlias = Range | Sequence[Any]
"""A range, or choices in rising order."""


def around(usual: float | None, factor: float, otherwise: Range) -> Range:
    """Return the range within a factor of the usual value, or `otherwise` if that is 0 or None.

    One setting can have quite different sizes: EASE's `l2` is in the hundreds, a network's below 1.
    """
    return Range(usual / factor, usual * factor, log=True) if usual else otherwise


def counts_around(usual: int, factor: int) -> Range:
    """Return the whole numbers within a factor of the usual one."""
    return Range(max(1, usual / factor), usual * factor, log=True, whole=True)


def climb(score_at: Callable[[float], float], start: float, factor: float) -> float:
    """Return the best value found by scaling `start` by `factor` while its score improves."""

    def value(step: int) -> float:
        return float(f"{start * factor**step:.2g}")

    score = cache(lambda step: score_at(value(step)))
    best = 0
    direction = 1 if score(1) > score(0) else -1
    while abs(best) < _MAX_STEPS and score(best + direction) > score(best):
        best += direction
    return value(best)
