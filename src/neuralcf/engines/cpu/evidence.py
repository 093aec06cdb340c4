"""What Fusion's head is told about each pair: the parts' scores, and plain signals."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import Array, Codes, Floats, Lists, Offsets
from neuralcf.engines.cpu.compiling import kernel
from neuralcf.engines.cpu.memory import address
from neuralcf.engines.cpu.shortlist import Shortlister
from neuralcf.engines.cpu.vector import WIDTH, asinh, load, splat, store, total
from neuralcf.engines.scorer import Scorer
from neuralcf.timeline import Histories

_PAIRS_A_JOB = 1 << 17


class StandIn(NamedTuple):
    """Where an id has no rows, only one score means anything, and it is given for all of them."""

    score: int
    cold_users: Array
    cold_items: Array


class Evidence(NamedTuple):
    scores: Sequence[Scorer]
    """Each is standardised over a user's pool, and then squashed."""
    pair_signals: Sequence[Scorer]
    item_signals: Floats
    user_signals: Floats
    signals_of: Callable[[Histories], Floats]
    """The user signals of guests."""
    shortlister: Shortlister | None
    stand_in: StandIn | None = None

    def for_guests(self, guests: Histories) -> "Evidence":
        return self._replace(
            scores=[scorer.for_guests(guests) for scorer in self.scores],
            pair_signals=[scorer.for_guests(guests) for scorer in self.pair_signals],
            user_signals=self.signals_of(guests),
            shortlister=self.shortlister and self.shortlister.for_guests(guests),
            stand_in=self.stand_in and self.stand_in._replace(cold_users=guests.seen.lengths == 0),
        )

    @property
    def n_items(self) -> int:
        return int(self.item_signals.shape[1])

    @property
    def width(self) -> int:
        return len([*self.scores, *self.pair_signals, *self.item_signals, *self.user_signals])

    @property
    def users_a_job(self) -> int:
        return max(8, _PAIRS_A_JOB // (self.shortlister.size if self.shortlister else self.n_items))

    def pool(self, users: Codes) -> Lists:
        """The sorted items that stand for the catalogue."""
        return self.shortlister.pick(users) if self.shortlister else everything(users, self.n_items)

    def sheet(self, users: Codes, pool: Lists, wanted: Lists | None = None) -> "Sheet":
        """The features of each user's pool, and of the `wanted` items if they may lie outside."""
        who, items = users, pool
        if self.shortlister and wanted:
            who, items = np.tile(users, 2), Lists.joined([pool, wanted])
        count = len(items.codes)
        features = np.empty((self.width, count + WIDTH), np.float32)
        features[:, count:] = 0
        rows = iter(features[:, :count])

        def fill(row: Floats, scorer: Scorer) -> Floats:
            if self.shortlister:
                row[:] = scorer.listed(who, items)
            else:
                row.reshape(len(users), -1)[:] = scorer.all(users)[:, : self.n_items]
            return row

        for scorer in self.scores:
            _standardise(fill(next(rows), scorer), items.starts, len(users))
        if self.stand_in:
            score, cold_users, cold_items = self.stand_in
            cold = np.flatnonzero(
                np.repeat(cold_users[who], items.lengths) | cold_items[items.codes]
            )
            features[: len(self.scores), cold] = features[score, cold]
        for scorer in self.pair_signals:
            np.log1p(row := fill(next(rows), scorer), out=row)
        for signal in self.item_signals:
            signal.take(items.codes, out=next(rows), mode="clip")
        for signal in self.user_signals:
            next(rows)[:] = np.repeat(signal[who], items.lengths)
        return Sheet(features, pool, items, self.n_items)


def everything(users: Codes, n_items: int) -> Lists:
    return Lists.of_rows(np.tile(np.arange(n_items, dtype=np.int32), (len(users), 1)))


class Sheet(NamedTuple):
    features: Floats
    """A row for each feature and a column for each of `items`, then a vector of spare columns."""
    pool: Lists
    items: Lists
    """The pool, and after it the wanted items if they have columns of their own."""
    n_items: int

    def in_pool(self, items: Lists) -> Array:
        """The columns of items that are in their users' pools."""
        keys = items.keys(self.n_items)
        is_whole = len(self.pool.codes) == self.pool.size * self.n_items
        return keys if is_whole else np.searchsorted(self.pool.keys(self.n_items), keys)

    def of_wanted(self, wanted: Lists) -> Array:
        if self.items is self.pool:
            return self.in_pool(wanted)
        return np.arange(len(self.pool.codes), len(self.items.codes))


@kernel
def _standardise(scores: Floats, starts: Offsets, users: int) -> None:
    """By each user's pool, which is the first of that user's lists. The row has room to spare."""
    values = address(scores)
    for user in range(users):
        first, end = starts[user], starts[user + 1]
        whole, origin = end - (end - first) % WIDTH, values[first]
        sums = squares = splat(0.0)
        for at in range(first, whole, WIDTH):
            offsets = load(values + at) - origin  # So that no digits are lost to the mean.
            sums, squares = sums + offsets, squares + offsets * offsets
        mean, square = np.float64(total(sums)), np.float64(total(squares))
        for at in range(whole, end):
            mean, square = mean + (values[at] - origin), square + (values[at] - origin) ** 2
        mean, square = mean / (end - first), square / (end - first)
        variance, centre = square - mean * mean, np.float32(origin + mean)
        scale = np.float32(1 / np.sqrt(variance) if variance > 1e-20 else 0)
        for own in range(user, len(starts) - 1, users):
            for at in range(starts[own], starts[own + 1]):
                values[at] = (values[at] - centre) * scale
    for at in range(0, len(scores), WIDTH):
        store(values + at, asinh(load(values + at)))
