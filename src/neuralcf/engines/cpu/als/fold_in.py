"""A guest's factors under iALS: the least squares that training solves for each user."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from neuralcf.arrays import Floats
from neuralcf.engines.cpu.simd.matrices import product
from neuralcf.engines.scorer import VectorScorer
from neuralcf.timeline import Histories


class LeastSquaresFoldIn:
    def __init__(self, items: Floats, unseen: Callable[[], Floats], l2: float) -> None:
        self.items, self.unseen, self.l2 = items, unseen, l2

    @cached_property
    def _shared(self) -> tuple[Floats, float]:
        """The part of the system, and of the L2, that comes from all pairs."""
        unseen = self.unseen()
        return product(self.items.T * unseen, self.items), float(unseen.sum())

    def __call__(self, scorer: VectorScorer, guests: Histories) -> Floats:
        (gram, rest), size = self._shared, self.items.shape[1]
        rows = np.zeros((guests.seen.size, scorer.users.shape[1]), np.float32)
        histories = np.split(guests.seen.indices, guests.seen.indptr[1:-1])
        for row, history in zip(rows, histories, strict=False):
            own = self.items[history]
            system = gram + product(own.T, own) if len(own) else gram.copy()
            system[np.diag_indices(size)] += self.l2 * (len(own) + rest)
            row[:size] = np.linalg.solve(system, own.sum(0))
        return rows
