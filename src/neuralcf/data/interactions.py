"""The table of who touched what, and when."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from neuralcf.arrays import Array, Codes, Floats, Lists
from neuralcf.data.ids import IdMap
from neuralcf.data.sorting import sort_rows
from neuralcf.timeline import Timeline

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Interactions:
    """Rows of (user, item), with times and weights where the source has them.

    Rows are sorted by user, item and time, so nothing downstream can depend on the order of the
    source. Repeats of a pair are kept, and lie side by side. Every id in the maps has a row.
    """

    users: Codes
    items: Codes
    user_ids: IdMap
    item_ids: IdMap
    times: Array | None = None
    """`datetime64[ns]` in UTC, or the source's own numbers as `int64` or `float64`."""
    weights: Floats | None = None
    """A confidence above zero for each row."""
    item_names: Array | None = None
    """A `str` for each item code; empty where an item has no name."""
    reading: dict[str, Any] = field(default_factory=dict)
    """How the source was understood, as plain JSON values. A model stores it."""

    def sorted(self) -> "Interactions":
        """Put rows that came in any order into the order that the class promises."""
        others = [column for column in (self.weights, self.times) if column is not None]
        users, items, *others = sort_rows(self.users, self.items, *others)
        times = None if self.times is None else others[-1]
        weights = None if self.weights is None else others[0]
        return replace(self, users=users, items=items, times=times, weights=weights)

    def __len__(self) -> int:
        return len(self.users)

    def __repr__(self) -> str:
        return f"<Interactions: {len(self):,} rows, {self.n_users:,} users, {self.n_items:,} items>"

    @property
    def n_users(self) -> int:
        return len(self.user_ids)

    @property
    def n_items(self) -> int:
        return len(self.item_ids)

    @cached_property
    def has_order(self) -> bool:
        """Whether the times tell any two rows apart."""
        return self.times is not None and bool((self.times != self.times[:1]).any())

    @cached_property
    def starts_pair(self) -> Array:
        """Marks the first row of each distinct (user, item) pair."""
        return np.asarray(np.diff(self._pair_keys(), prepend=-1) != 0)

    @property
    def pairs(self) -> Array:
        """The place of each row's pair in `seen`."""
        return np.asarray(np.cumsum(self.starts_pair) - 1)

    @cached_property
    def _ranked_times(self) -> tuple[Array, Codes]:
        if self.times is None or not self.has_order:
            return np.empty(0, np.int64), np.zeros(len(self), np.int32)
        clock, moments = np.unique(self.times, return_inverse=True)
        return clock, moments.astype(np.int32)

    @property
    def clock(self) -> Array:
        """The distinct times, rising."""
        return self._ranked_times[0]

    @property
    def moments(self) -> Codes:
        """Each row's time as a place on the clock; 0 where there are no times."""
        return self._ranked_times[1]

    @cached_property
    def seen(self) -> Lists:
        """Each user's distinct items, in rising order."""
        first = self.starts_pair
        return Lists.grouped(self.users[first], self.items[first], self.n_users)

    @cached_property
    def seen_weights(self) -> Floats:
        """The greatest weight of each pair in `seen`; 1 where rows have no weights."""
        if self.weights is None:
            return np.ones(len(self.seen.codes), np.float32)
        return np.maximum.reduceat(self.weights, np.flatnonzero(self.starts_pair))

    @cached_property
    def timeline(self) -> Timeline:
        if not self.has_order:
            return Timeline.without_order(self.seen)
        order = np.argsort(self.time_keys(), kind="stable")
        lists = Lists.grouped(self.users, self.items[order], self.n_users)
        return Timeline(lists, self.moments[order])

    def time_keys(self) -> Array:
        """Numbers that sort the rows by user and then by time."""
        return self.users.astype(np.int64) * (int(self.moments.max(initial=0)) + 1) + self.moments

    def digest(self) -> str:
        """Equal for two tables that a model would learn the same from."""
        columns = self.users, self.items, self.moments, self.seen_weights
        return hashlib.sha256(
            b"".join(hashlib.sha256(one.data).digest() for one in columns)
        ).hexdigest()

    def masked(self, keep: Array) -> "Interactions":
        """The marked rows under the same codes. Only here may an id be left without a row."""
        rows = self._rows(keep)
        rows.__dict__["has_order"] = self.has_order
        return rows

    def select(self, keep: Array) -> "Interactions":
        """The marked rows as a table of their own, as if they alone had been read."""
        rows = self._rows(keep)
        user_ids, users, _ = _renumbered(self.user_ids, rows.users)
        item_ids, items, old_items = _renumbered(self.item_ids, rows.items)
        names = None if self.item_names is None else self.item_names[old_items]
        return replace(
            rows, users=users, items=items, user_ids=user_ids, item_ids=item_ids, item_names=names
        ).sorted()

    def to_pandas(self) -> "pd.DataFrame":
        """The rows in the caller's ids: user_id, item_id, and timestamp and weight if there."""
        import pandas as pd

        columns = {
            "user_id": self.user_ids.values[self.users],
            "item_id": self.item_ids.values[self.items],
            "timestamp": self.times,
            "weight": self.weights,
        }
        return pd.DataFrame({name: data for name, data in columns.items() if data is not None})

    def _pair_keys(self) -> Array:
        return self.users.astype(np.int64) * self.n_items + self.items

    def _rows(self, which: Array) -> "Interactions":
        return replace(
            self,
            users=self.users[which],
            items=self.items[which],
            times=None if self.times is None else self.times[which],
            weights=None if self.weights is None else self.weights[which],
        )


def _renumbered(ids: IdMap, codes: Codes) -> tuple[IdMap, Codes, Array]:
    """The map of the ids in use, the codes under it, and the old code of each new one."""
    used = np.flatnonzero(np.bincount(codes, minlength=len(ids)))
    kept, new_codes = IdMap.numbering(ids.values[used])
    table = np.empty(len(ids), np.int32)
    table[used] = new_codes
    return kept, table[codes], used[np.argsort(new_codes)]
