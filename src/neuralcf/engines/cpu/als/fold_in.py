"""Fold-in for iALS: a cold-start user's factors, by the least squares that training solves."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from neuralcf.arrays import Floats
from neuralcf.engines.cpu.simd.matrices import product
from neuralcf.engines.scorer import VectorScorer
from neuralcf.timeline import Histories


class LeastSquaresFoldIn:
    """A `VectorScorer.fold_in` that solves exactly for each history, with the items fixed.

    `unseen` returns each item's weight in the loss over all pairs. It is called at first use.
    """

    def __init__(self, items: Floats, unseen: Callable[[], Floats], l2: float) -> None:
        self.items = items
        self.unseen = unseen
        self.l2 = l2

    @cached_property
    def _shared(self) -> tuple[Floats, float]:
        """The part of the system, and of the L2, that comes from all pairs."""
        unseen = self.unseen()
        return product(self.items.T * unseen, self.items), float(unseen.sum())

    def __call__(self, scorer: VectorScorer, histories: Histories) -> Floats:
        gram, unseen_total = self._shared
        size = self.items.shape[1]
        rows = np.zeros((histories.seen.size, scorer.users.shape[1]), np.float32)
        item_lists = np.split(histories.seen.indices, histories.seen.indptr[1:-1])
        for row, history in zip(rows, item_lists, strict=False):
            own = self.items[history]
            system = gram + product(own.T, own) if len(own) else gram.copy()
            system[np.diag_indices(size)] += self.l2 * (len(own) + unseen_total)
            row[:size] = np.linalg.solve(system, own.sum(0))
        return rows
