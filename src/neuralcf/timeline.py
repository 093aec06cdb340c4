"""Users' histories in time order. Rows with the same timestamp are a tie, and have no order."""

from typing import NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Array, Codes


class Timeline(NamedTuple):
    """Each user's sequence of items, and which of them are tied in time."""

    lists: CSR
    """Each user's items, oldest first, repeats included."""
    moments: Codes
    """A code for each entry's timestamp. It serves only to tell ties."""

    @classmethod
    def without_order(cls, lists: CSR) -> "Timeline":
        """Return a timeline in which all of a user's items are tied, as for a log without times."""
        return cls(lists, np.zeros(len(lists.indices), np.int32))

    def take(self, users: Array) -> "Timeline":
        """Return the timelines of the given users."""
        lists, places = self.lists.locate(users)
        return Timeline(lists, self.moments[places])

    def ties(self) -> Array:
        """Return the offsets of the runs of entries with one user and time, like an `indptr`."""
        begins = np.ones(len(self.moments) + 1, bool)
        begins[1:-1] = self.moments[1:] != self.moments[:-1]
        begins[self.lists.indptr] = True
        return np.flatnonzero(begins)


class Histories(NamedTuple):
    """Some users' items, both as sorted sets (`seen`) and as sequences (`timeline`)."""

    seen: CSR
    timeline: Timeline
    omitted: Codes | None = None
    """Set for explanations: history `n + 1` is history 0 without the `n`th of these items."""

    @classmethod
    def of(cls, sequences: CSR, n_items: int, ordered: bool) -> "Histories":
        """Build from each user's items, oldest first. Unless `ordered`, the order is dropped."""
        seen = CSR.of_keys(sequences.keys(n_items), sequences.size, n_items)
        if not ordered:
            return cls(seen, Timeline.without_order(seen))
        return cls(seen, Timeline(sequences, np.arange(len(sequences.indices), dtype=np.int32)))

    def take(self, users: Array) -> "Histories":
        """Return the histories of the given users."""
        return Histories(self.seen.take(users), self.timeline.take(users))
