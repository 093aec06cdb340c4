"""The rows that a fit holds out from itself, and the one figure that it steers by."""

import numpy as np

from neuralcf.arrays import Array, Lists
from neuralcf.data.interactions import Interactions
from neuralcf.data.splits import newest_pairs
from neuralcf.engines.cpu.sampling import distinct_unseen, new_key
from neuralcf.engines.cpu.threads import in_parallel, spans
from neuralcf.engines.scorer import Scorer

FEWEST_USERS = 20  # With fewer the figure is noise, and every row is needed for learning.
_MOST_USERS = 10_000
_RIVALS = 300
_LARGE_SHARE = 0.04


class Validation:
    """A held-out item that is new to its user, ranked among a fixed sample of the user's unseen items.

    The figure is NDCG with no cut-off, which is steadier than NDCG@10.
    """

    def __init__(self, events: Interactions, held: Array, random: np.random.Generator) -> None:
        self.rest = events.masked(~held)
        self.is_large = bool(held.mean() > _LARGE_SHARE)
        """So much is held out that a few closing epochs would not make up for it."""
        rows = random.permutation(np.flatnonzero(held))
        rows = rows[~self.rest.seen.has(events.users[rows], events.items[rows], events.n_items)]
        rows = rows[self.rest.seen.lengths[events.users[rows]] > 0]
        firsts = np.sort(np.unique(events.users[rows], return_index=True)[1])[:_MOST_USERS]
        self.users = events.users[rows[firsts]]
        seen = events.seen.take(self.users)
        rivals = distinct_unseen(seen, _RIVALS, events.n_items, new_key(random))
        codes = np.insert(rivals.codes, rivals.starts[:-1], events.items[rows[firsts]])
        self.candidates = Lists.of_lengths(rivals.lengths + 1, codes)

    @classmethod
    def cut_from(
        cls, events: Interactions, random: np.random.Generator, held: Array | None = None
    ) -> "Validation | None":
        """Hold out each user's newest item, or the marked rows. None if too few users have one."""
        held = some_users(events, newest_pairs(events, random), random) if held is None else held
        validation = cls(events, held, random)
        return validation if len(validation.users) >= FEWEST_USERS else None

    def ndcg(self, scorer: Scorer, threads: int) -> float:
        def gains(span: slice) -> Array:
            lists = self.candidates.take(np.arange(span.start, span.stop))
            scores, firsts = scorer.listed(self.users[span], lists), lists.starts[:-1]
            beaten = scores < np.repeat(scores[firsts], lists.lengths)
            ranks = np.add.reduceat(~beaten, firsts, dtype=np.int32)
            return np.asarray(1 / np.log2(ranks + 1))

        parts = in_parallel(gains, spans(len(self.users), 500), threads)
        return float(np.concatenate(parts).mean())


def some_users(events: Interactions, held: Array, random: np.random.Generator) -> Array:
    """The marks of only as many users as validation needs."""
    chosen = np.zeros(events.n_users, bool)
    chosen[random.permutation(np.unique(events.users[held]))[:_MOST_USERS]] = True
    return np.asarray(held & chosen[events.users])
