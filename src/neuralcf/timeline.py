"""Users' histories in the order of time, where rows that share a time have no order."""

from typing import NamedTuple

import numpy as np

from neuralcf.arrays import Array, Codes, Lists


class Timeline(NamedTuple):
    lists: Lists
    """Each user's items, oldest first, repeats included."""
    moments: Codes
    """A number for each row's time. Only which are equal matters."""

    @classmethod
    def without_order(cls, lists: Lists) -> "Timeline":
        return cls(lists, np.zeros(len(lists.codes), np.int32))

    def take(self, users: Array) -> "Timeline":
        lists, places = self.lists.locate(users)
        return Timeline(lists, self.moments[places])

    def ties(self) -> Array:
        """Where each run of one user's rows at one time begins, and where the last one ends."""
        begins = np.ones(len(self.moments) + 1, bool)
        begins[1:-1] = self.moments[1:] != self.moments[:-1]
        begins[self.lists.starts] = True
        return np.flatnonzero(begins)


class Histories(NamedTuple):
    """What some users have had: as sorted sets, and in the order of time."""

    seen: Lists
    timeline: Timeline
    lacking: Codes | None = None
    """If each history after the first is the first without one item, those items."""

    @classmethod
    def of(cls, sequences: Lists, n_items: int, ordered: bool) -> "Histories":
        """From each user's items, oldest first."""
        seen = Lists.of_keys(sequences.keys(n_items), sequences.size, n_items)
        if not ordered:
            return cls(seen, Timeline.without_order(seen))
        return cls(seen, Timeline(sequences, np.arange(len(sequences.codes), dtype=np.int32)))

    def take(self, users: Array) -> "Histories":
        return Histories(self.seen.take(users), self.timeline.take(users))
