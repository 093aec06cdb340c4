"""Scoring with item-to-item weights: each item of a user's history votes for others."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import Codes, Floats, Lists
from neuralcf.engines.cpu.sparse import Sparse, dense_product, listed_product, mix_rows
from neuralcf.engines.cpu.threads import spans
from neuralcf.engines.scorer import Scorer
from neuralcf.timeline import Histories

_VALUES_A_JOB = 1 << 19


class Voters(NamedTuple):
    """How much each item of each user's history counts, and the rule that says so for a guest."""

    rows: Sparse
    rule: Callable[[Histories], Sparse]

    @classmethod
    def of(cls, histories: Histories, rule: Callable[[Histories], Sparse]) -> "Voters":
        return cls(rule(histories), rule)

    def for_guests(self, guests: Histories) -> "Voters":
        return Voters.of(guests, self.rule)


def equally(histories: Histories) -> Sparse:
    return Sparse.of_ones(histories.seen)


def by_recency(decay: float, histories: Histories) -> Sparse:
    return Sparse(histories.timeline.lists, histories.timeline.recency(decay))


class NeighbourScorer(Scorer):
    voters: Voters

    def for_guests(self, guests: Histories) -> Scorer:
        return self.but(voters=self.voters.for_guests(guests))


class SparseNeighbourScorer(NeighbourScorer):
    def __init__(self, voters: Voters, similar: Sparse) -> None:
        self.voters, self.similar, self.n_items = voters, similar, similar.lists.size

    def all(self, users: Codes) -> Floats:
        return dense_product(self.voters.rows.take(users), self.similar, self.n_items)

    def listed(self, users: Codes, items: Lists) -> Floats:
        return listed_product(self.voters.rows.take(users), self.similar, items, self.n_items)


class DenseNeighbourScorer(NeighbourScorer):
    def __init__(self, voters: Voters, similar: Floats) -> None:
        self.voters, self.similar, self.n_items = voters, similar, len(similar)

    def all(self, users: Codes) -> Floats:
        return mix_rows(self.voters.rows.take(users), self.similar)

    def listed(self, users: Codes, items: Lists) -> Floats:
        scores = np.empty(len(items.codes), np.float32)
        for span in spans(len(users), _VALUES_A_JOB // self.n_items):
            some = items.take(np.arange(span.start, span.stop))
            places = slice(items.starts[span.start], items.starts[span.stop])
            scores[places] = self.all(users[span])[some.owners, some.codes]
        return scores
