"""Choosing one sensitive setting on validation rows."""

from collections.abc import Callable
from functools import cache

_MOST_STEPS = 6


def climb(figure_at: Callable[[float], float], start: float, factor: float) -> float:
    """Multiply or divide `start` by `factor` for as long as the figure improves."""

    def value(step: int) -> float:
        return float(f"{start * factor**step:.2g}")

    figure = cache(lambda step: figure_at(value(step)))
    best, direction = 0, 1 if figure(1) > figure(0) else -1
    while abs(best) < _MOST_STEPS and figure(best + direction) > figure(best):
        best += direction
    return value(best)
