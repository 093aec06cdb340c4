"""Picking the items worth scoring in a large catalogue, in time that does not grow with it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import Array, Codes, Floats, Lists
from neuralcf.engines.cpu.sparse import Sparse, sparse_product
from neuralcf.engines.cpu.top_k import best_of
from neuralcf.engines.cpu.votes import Voters, by_recency
from neuralcf.engines.fields import Field
from neuralcf.engines.scorer import Scorer
from neuralcf.timeline import Histories


class Shortlister(NamedTuple):
    voters: Voters
    similar: Sparse
    seen: Lists
    by_popularity: Array
    size: int
    popular: int

    @classmethod
    def over(
        cls, histories: Histories, similar: Sparse, by_popularity: Array, size: int, popular: int
    ) -> "Shortlister":
        voters = Voters.of(histories, _recent_and_old)
        return cls(voters, similar, histories.seen, by_popularity, size, popular)

    def for_guests(self, guests: Histories) -> "Shortlister":
        return self._replace(voters=self.voters.for_guests(guests), seen=guests.seen)

    def pick(self, users: Codes) -> Lists:
        """The best unseen neighbours of each history, some popular items, and the history."""
        n_items, seen = len(self.by_popularity), self.seen.take(users)
        lists, votes = sparse_product(self.voters.take(users), self.similar, n_items)
        best = best_of(votes, lists, n_items, self.size, excluded=seen).items
        firsts = np.arange(len(users), dtype=np.int64)[:, None] * n_items
        popular = firsts + self.by_popularity[: self.popular]
        keys = np.concatenate([(firsts + best)[best >= 0], popular.ravel(), seen.keys(n_items)])
        return self.topped_up(users, Lists.of_keys(keys, len(users), n_items), self.size)

    def topped_up(self, users: Codes, picked: Lists, least: int) -> Lists:
        """With more popular items for each user who has fewer than `least` unseen ones."""
        seen = self.seen.starts[users + 1] - self.seen.starts[users]
        if not np.count_nonzero(is_short := picked.lengths < seen + least):
            return picked
        wanted = np.minimum(seen + least, len(self.by_popularity)) * is_short
        more = np.concatenate([self.by_popularity[:count] for count in wanted])
        return picked.union(Lists.of_lengths(wanted, more), len(self.by_popularity))


def _recent_and_old(histories: Histories) -> Sparse:
    lists, recency = by_recency(0.9, histories)
    return Sparse(lists, recency + np.float32(0.1))


class ShortlistScorer(Scorer):
    """Any scorer's own scores, of which a ranking needs only a shortlist's."""

    shortlists = True

    def __init__(self, exact: Scorer, shortlister: Shortlister) -> None:
        self.exact, self.shortlister, self.n_items = exact, shortlister, exact.n_items

    def all(self, users: Codes) -> Floats:
        return self.exact.all(users)

    def listed(self, users: Codes, items: Lists) -> Floats:
        return self.exact.listed(users, items)

    def shortlist(self, users: Codes, least: int) -> tuple[Lists | None, Floats]:
        items = self.shortlister.topped_up(users, self.shortlister.pick(users), least)
        return items, self.exact.listed(users, items)

    def for_guests(self, guests: Histories) -> Scorer:
        return ShortlistScorer(self.exact.for_guests(guests), self.shortlister.for_guests(guests))

    def in_context(self, context: Sequence[Field]) -> Scorer:
        return self.but(exact=self.exact.in_context(context))
