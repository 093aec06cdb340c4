"""Scoring with item-to-item weights: each item of a user's history votes for others."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Codes, Floats, Offsets
from neuralcf.engines.cpu.compiling import kernel
from neuralcf.engines.cpu.sparse import Sparse, dense_product, listed_product, mix_rows
from neuralcf.engines.cpu.threads import spans
from neuralcf.engines.scorer import Scorer
from neuralcf.timeline import Histories, Timeline

_VALUES_A_JOB = 1 << 19
_MOST_ROWS_AHEAD = 2_000_000  # A larger log is weighed as its users are asked for.


class HistoryWeights(NamedTuple):
    """How much each item of some users' histories counts, and the rule that says so for a guest."""

    take: Callable[[Codes], Sparse]
    rule: Callable[[Histories], Sparse]

    @classmethod
    def of(cls, histories: Histories, rule: Callable[[Histories], Sparse]) -> "HistoryWeights":
        if len(histories.timeline.moments) <= _MOST_ROWS_AHEAD:
            return cls(rule(histories).take, rule)
        return cls(lambda users: rule(histories.take(users)), rule)

    def for_cold_start(self, guests: Histories) -> "HistoryWeights":
        return HistoryWeights.of(guests, self.rule)


def equally(histories: Histories) -> Sparse:
    return Sparse.of_ones(histories.seen)


def by_recency(decay: float, histories: Histories) -> Sparse:
    return recency(decay, histories.timeline)


def recency(decay: float, timeline: Timeline) -> Sparse:
    """`decay` to the power of how many rows came later, averaged over the orders of a tie."""
    weights = np.ones(len(timeline.moments), np.float32)
    if decay < 1:
        _decay(timeline.lists.indptr, timeline.moments, decay, weights)
    return Sparse(timeline.lists, weights)


@kernel
def _decay(starts: Offsets, moments: Codes, decay: float, weights: Floats) -> None:
    for user in range(len(starts) - 1):
        end, weight = starts[user + 1], 1.0
        while end > starts[user]:
            first, total = end, 0.0
            while first > starts[user] and moments[first - 1] == moments[end - 1]:
                first, total, weight = first - 1, total + weight, weight * decay * (weight > 1e-30)
            mean = total / (end - first)
            for row in range(first, end):
                weights[row] = mean * (mean >= 1e-9)
            end = first


class NeighbourScorer(Scorer):
    history_weights: HistoryWeights

    def for_cold_start(self, guests: Histories) -> Scorer:
        return self.but(history_weights=self.history_weights.for_cold_start(guests))


class SparseNeighbourScorer(NeighbourScorer):
    def __init__(self, history_weights: HistoryWeights, similar: Sparse) -> None:
        self.history_weights, self.similar, self.n_items = (
            history_weights,
            similar,
            similar.lists.size,
        )

    def all(self, users: Codes) -> Floats:
        return dense_product(self.history_weights.take(users), self.similar, self.n_items)

    def listed(self, users: Codes, items: CSR) -> Floats:
        return listed_product(self.history_weights.take(users), self.similar, items, self.n_items)


class DenseNeighbourScorer(NeighbourScorer):
    def __init__(self, history_weights: HistoryWeights, similar: Floats) -> None:
        self.history_weights, self.similar, self.n_items = history_weights, similar, len(similar)

    def all(self, users: Codes) -> Floats:
        return mix_rows(self.history_weights.take(users), self.similar)

    def listed(self, users: Codes, items: CSR) -> Floats:
        scores = np.empty(len(items.indices), np.float32)
        for span in spans(len(users), _VALUES_A_JOB // self.n_items):
            some = items.take(np.arange(span.start, span.stop))
            places = slice(items.indptr[span.start], items.indptr[span.stop])
            scores[places] = self.all(users[span])[some.rows, some.indices]
        return scores
