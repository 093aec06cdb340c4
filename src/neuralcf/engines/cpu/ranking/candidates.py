"""Picking the items worth scoring in a large catalogue, in time that does not grow with it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Array, Codes, Floats
from neuralcf.engines.cpu.neighbours.scoring import HistoryWeights, by_recency
from neuralcf.engines.cpu.ranking.top_k import best_of
from neuralcf.engines.cpu.sparse import Sparse, sparse_product
from neuralcf.engines.fields import Field
from neuralcf.engines.scorer import Scorer
from neuralcf.timeline import Histories


class CandidateGenerator(NamedTuple):
    history_weights: HistoryWeights
    similar: Sparse
    seen: CSR
    by_popularity: Array
    size: int
    popular: int

    @classmethod
    def over(
        cls, histories: Histories, similar: Sparse, by_popularity: Array, size: int, popular: int
    ) -> "CandidateGenerator":
        history_weights = HistoryWeights.of(histories, _recent_and_old)
        return cls(history_weights, similar, histories.seen, by_popularity, size, popular)

    def for_cold_start(self, guests: Histories) -> "CandidateGenerator":
        return self._replace(
            history_weights=self.history_weights.for_cold_start(guests), seen=guests.seen
        )

    def pick(self, users: Codes) -> CSR:
        """The best unseen neighbours of each history, some popular items, and the history."""
        n_items, seen = len(self.by_popularity), self.seen.take(users)
        lists, votes = sparse_product(self.history_weights.take(users), self.similar, n_items)
        best = best_of(votes, lists, n_items, self.size, excluded=seen).items
        firsts = np.arange(len(users), dtype=np.int64)[:, None] * n_items
        popular = firsts + self.by_popularity[: self.popular]
        keys = np.concatenate([(firsts + best)[best >= 0], popular.ravel(), seen.keys(n_items)])
        return self.topped_up(users, CSR.of_keys(keys, len(users), n_items), self.size)

    def topped_up(self, users: Codes, picked: CSR, least: int) -> CSR:
        """With more popular items for each user who has fewer than `least` unseen ones."""
        seen = self.seen.indptr[users + 1] - self.seen.indptr[users]
        if not np.count_nonzero(is_short := picked.lengths < seen + least):
            return picked
        wanted = np.minimum(seen + least, len(self.by_popularity)) * is_short
        more = np.concatenate([self.by_popularity[:count] for count in wanted])
        return picked.union(CSR.of_lengths(wanted, more), len(self.by_popularity))


def _recent_and_old(histories: Histories) -> Sparse:
    lists, recency = by_recency(0.9, histories)
    return Sparse(lists, recency + np.float32(0.1))


class CandidateScorer(Scorer):
    """Any scorer's own scores, of which a ranking needs only a shortlist's."""

    uses_candidates = True

    def __init__(self, exact: Scorer, candidate_generator: CandidateGenerator) -> None:
        self.exact, self.candidate_generator, self.n_items = (
            exact,
            candidate_generator,
            exact.n_items,
        )

    def all(self, users: Codes) -> Floats:
        return self.exact.all(users)

    def listed(self, users: Codes, items: CSR) -> Floats:
        return self.exact.listed(users, items)

    def shortlist(self, users: Codes, least: int) -> tuple[CSR | None, Floats]:
        items = self.candidate_generator.topped_up(
            users, self.candidate_generator.pick(users), least
        )
        return items, self.exact.listed(users, items)

    def for_cold_start(self, guests: Histories) -> Scorer:
        return CandidateScorer(
            self.exact.for_cold_start(guests), self.candidate_generator.for_cold_start(guests)
        )

    def in_context(self, context: Sequence[Field]) -> Scorer:
        return self.but(exact=self.exact.in_context(context))
