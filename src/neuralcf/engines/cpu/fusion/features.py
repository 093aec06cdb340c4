"""What Fusion's head is told about each pair: the parts' scores, and plain signals."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Array, Codes, Floats, Offsets
from neuralcf.engines.cpu.compiling import kernel
from neuralcf.engines.cpu.ranking.candidates import CandidateGenerator
from neuralcf.engines.cpu.simd.memory import address
from neuralcf.engines.cpu.simd.vector import WIDTH, asinh, load, splat, store, total
from neuralcf.engines.scorer import Scorer
from neuralcf.timeline import Histories

_PAIRS_A_JOB = 1 << 17


class StandIn(NamedTuple):
    """Where an id has no rows, only one score means anything, and it is given for all of them."""

    score: int
    cold_users: Array
    cold_items: Array


class FeatureBuilder(NamedTuple):
    scores: Sequence[Scorer]
    """Each is standardised over a user's pool, and then squashed."""
    pair_signals: Sequence[Scorer]
    item_signals: Floats
    user_signals: Floats
    signals_of: Callable[[Histories], Floats]
    """The user signals of guests."""
    candidate_generator: CandidateGenerator | None
    stand_in: StandIn | None = None

    def for_cold_start(self, guests: Histories) -> "FeatureBuilder":
        return self._replace(
            scores=[scorer.for_cold_start(guests) for scorer in self.scores],
            pair_signals=[scorer.for_cold_start(guests) for scorer in self.pair_signals],
            user_signals=self.signals_of(guests),
            candidate_generator=self.candidate_generator
            and self.candidate_generator.for_cold_start(guests),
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
        return max(
            8,
            _PAIRS_A_JOB
            // (self.candidate_generator.size if self.candidate_generator else self.n_items),
        )

    def pool(self, users: Codes) -> CSR:
        """The sorted items that stand for the catalogue."""
        return (
            self.candidate_generator.pick(users)
            if self.candidate_generator
            else everything(users, self.n_items)
        )

    def sheet(self, users: Codes, pool: CSR, wanted: CSR | None = None) -> "FeatureMatrix":
        """The features of each user's pool, and of the `wanted` items if they may lie outside."""
        who, items = users, pool
        if self.candidate_generator and wanted:
            who, items = np.tile(users, 2), CSR.joined([pool, wanted])
        count = len(items.indices)
        features = np.empty((self.width, count + WIDTH), np.float32)
        features[:, count:] = 0
        rows = iter(features[:, :count])

        def fill(row: Floats, scorer: Scorer) -> Floats:
            if self.candidate_generator:
                row[:] = scorer.listed(who, items)
            else:
                row.reshape(len(users), -1)[:] = scorer.all(users)[:, : self.n_items]
            return row

        for scorer in self.scores:
            _standardise(fill(next(rows), scorer), items.indptr, len(users))
        if self.stand_in:
            score, cold_users, cold_items = self.stand_in
            cold = np.flatnonzero(
                np.repeat(cold_users[who], items.lengths) | cold_items[items.indices]
            )
            features[: len(self.scores), cold] = features[score, cold]
        for scorer in self.pair_signals:
            np.log1p(row := fill(next(rows), scorer), out=row)
        for signal in self.item_signals:
            signal.take(items.indices, out=next(rows), mode="clip")
        for signal in self.user_signals:
            next(rows)[:] = np.repeat(signal[who], items.lengths)
        return FeatureMatrix(features, pool, items, self.n_items)


def everything(users: Codes, n_items: int) -> CSR:
    return CSR.of_rows(np.tile(np.arange(n_items, dtype=np.int32), (len(users), 1)))


class FeatureMatrix(NamedTuple):
    features: Floats
    """A row for each feature and a column for each of `items`, then a vector of spare columns."""
    pool: CSR
    items: CSR
    """The pool, and after it the wanted items if they have columns of their own."""
    n_items: int

    def in_pool(self, items: CSR) -> Array:
        """The columns of items that are in their users' pools."""
        keys = items.keys(self.n_items)
        is_whole = len(self.pool.indices) == self.pool.size * self.n_items
        return keys if is_whole else np.searchsorted(self.pool.keys(self.n_items), keys)

    def of_wanted(self, wanted: CSR) -> Array:
        if self.items is self.pool:
            return self.in_pool(wanted)
        return np.arange(len(self.pool.indices), len(self.items.indices))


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
