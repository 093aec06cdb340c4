"""The rows that a fit holds out from itself, and the one figure that it steers by."""

import numpy as np

from neuralcf.arrays import Array, Lists
from neuralcf.data.interactions import Interactions
from neuralcf.data.splits import newest_pairs
from neuralcf.engines.cpu.sampling import distinct_unseen, new_key
from neuralcf.engines.cpu.threads import in_parallel, spans
from neuralcf.engines.scorer import Scorer

_FEWEST_USERS = 20  # With fewer the figure is noise, and every row is needed for learning.
_MOST_USERS = 10_000
_RIVALS = 300
_LARGE_SHARE = 0.04


class Validation:
    """Each chosen user's newest item, ranked among a fixed sample of the user's unseen items.

    The figure is NDCG with no cut-off, which is steadier than NDCG@10.
    """

    def __init__(self, events: Interactions, held: Array, random: np.random.Generator) -> None:
        self.rest = events.masked(~held)
        first = held & events.starts_pair
        self.is_large = bool(first.sum() > _LARGE_SHARE * len(events.seen.codes))
        """So much is held out that a few closing epochs would not make up for it."""
        self.users = events.users[first]
        rivals = distinct_unseen(
            events.seen.take(self.users), _RIVALS, events.n_items, new_key(random)
        )
        codes = np.insert(rivals.codes, rivals.starts[:-1], events.items[first])
        self.candidates = Lists.of_lengths(rivals.lengths + 1, codes)

    @classmethod
    def cut_from(cls, events: Interactions, random: np.random.Generator) -> "Validation | None":
        """None if too few users have a row to spare."""
        held = newest_pairs(events, random)
        users = np.unique(events.users[held])
        if len(users) < _FEWEST_USERS:
            return None
        chosen = np.zeros(events.n_users, bool)
        chosen[random.permutation(users)[:_MOST_USERS]] = True
        return cls(events, held & chosen[events.users], random)

    def ndcg(self, scorer: Scorer, threads: int) -> float:
        def gains(span: slice) -> Array:
            lists = self.candidates.take(np.arange(span.start, span.stop))
            scores, firsts = scorer.listed(self.users[span], lists), lists.starts[:-1]
            beaten = scores < np.repeat(scores[firsts], lists.lengths)
            ranks = np.add.reduceat(~beaten, firsts, dtype=np.int32)
            return np.asarray(1 / np.log2(ranks + 1))

        parts = in_parallel(gains, spans(len(self.users), 500), threads)
        return float(np.concatenate(parts).mean())
