"""Upper bounds on dot products, from a byte for each weight.

One user's scores cost the time to read the items' vectors. These are a quarter of the bytes.
"""

import math
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import Array, Floats
from neuralcf.engines.cpu.compiling import kernel
from neuralcf.engines.cpu.simd.memory import address, aligned
from neuralcf.engines.cpu.simd.vector import WIDTH, load, load_bytes, registers, splat, store
from neuralcf.engines.cpu.threads import at_once, spans

_VECTORS = 8
_PANEL = _VECTORS * WIDTH
_ROUNDING = 2.0**-22  # Above what each term of a sum of floats can lose, in both kinds of score.


class UpperBounds(NamedTuple):
    levels: Array
    """[panels, columns, items of a panel]. An item's vector is about its levels times its scale."""
    scales: Floats
    errors: Floats
    """The length of what that leaves out."""

    @classmethod
    def of(cls, items: Floats, columns: int) -> "UpperBounds":
        panels = -(-len(items) // _PANEL)
        made = cls(aligned(panels, columns, _PANEL, dtype=np.int8), *aligned(2, panels * _PANEL))
        _round(items, made)
        return made

    def above(self, users: Floats, threads: int) -> Floats:
        """A row for each user, with padding at its end. By Cauchy and Schwarz, no score is more."""
        bounds = np.empty((len(users), len(self.scales)), np.float32)
        parts = spans(len(self.levels), -(-len(self.levels) // threads))
        at_once(lambda part: _bound(self, users, part.start, part.stop, bounds), parts)
        return bounds


@kernel
def _round(items: Floats, out: UpperBounds) -> None:
    columns = out.levels.shape[1]
    for number in range(len(items)):
        item, levels = address(items[number]), address(out.levels[number // _PANEL])
        peak, lost = np.float32(1e-30), 0.0
        for column in range(columns):
            peak = max(peak, abs(item[column]))
        scale, steps = np.float32(peak / 127), np.float32(127 / peak)
        for column in range(columns):
            level = np.rint(item[column] * steps)
            levels[column * _PANEL + number % _PANEL] = level
            lost += (item[column] - np.float64(level) * scale) ** 2
        rounding = _ROUNDING * (columns + 4) * math.sqrt(columns) * peak
        out.scales[number], out.errors[number] = scale, math.sqrt(lost) + rounding


@kernel
def _bound(items: UpperBounds, users: Floats, first: int, end: int, bounds: Floats) -> None:
    columns, sums = items.levels.shape[1], registers(_VECTORS)
    for number in range(len(users)):
        user, squares = address(users[number]), 0.0
        for column in range(columns):
            squares += np.float64(user[column]) ** 2
        length = np.float32(math.sqrt(squares))
        for panel in range(first, end):
            levels = address(items.levels[panel])
            for v in range(_VECTORS):
                sums[v] = splat(0.0)
            for column in range(columns):
                for v in range(_VECTORS):
                    level = load_bytes(levels + column * _PANEL + v * WIDTH)
                    sums[v] = sums[v] + user[column] * level
            for v in range(_VECTORS):
                at = panel * _PANEL + v * WIDTH
                scale, error = load(address(items.scales) + at), load(address(items.errors) + at)
                store(address(bounds[number]) + at, sums[v] * scale + length * error)
