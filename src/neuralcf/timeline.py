"""Users' histories in the order of time, where rows that share a time have no order."""

from typing import NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Array, Codes


class Timeline(NamedTuple):
    lists: CSR
    """Each user's items, oldest first, repeats included."""
    moments: Codes
    """A number for each row's time. Only which are equal matters."""

    @classmethod
    def without_order(cls, lists: CSR) -> "Timeline":
        return cls(lists, np.zeros(len(lists.indices), np.int32))

    def take(self, users: Array) -> "Timeline":
        lists, places = self.lists.locate(users)
        return Timeline(lists, self.moments[places])

    def ties(self) -> Array:
        """Where each run of one user's rows at one time begins, and where the last one ends."""
        begins = np.ones(len(self.moments) + 1, bool)
        begins[1:-1] = self.moments[1:] != self.moments[:-1]
        begins[self.lists.indptr] = True
        return np.flatnonzero(begins)


class Histories(NamedTuple):
    """What some users have had: as sorted sets, and in the order of time."""

    seen: CSR
    timeline: Timeline
    lacking: Codes | None = None
    """If each history after the first is the first without one item, those items."""

    @classmethod
    def of(cls, sequences: CSR, n_items: int, ordered: bool) -> "Histories":
        """From each user's items, oldest first."""
        seen = CSR.of_keys(sequences.keys(n_items), sequences.size, n_items)
        if not ordered:
            return cls(seen, Timeline.without_order(seen))
        return cls(seen, Timeline(sequences, np.arange(len(sequences.indices), dtype=np.int32)))

    def take(self, users: Array) -> "Histories":
        return Histories(self.seen.take(users), self.timeline.take(users))
