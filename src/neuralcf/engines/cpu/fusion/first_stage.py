"""The first stage: a linear score that picks the few items on which the rankers' networks run.

The score is a ranker's mean slope along each of the components' scores and the items' features.
To mix two rankers takes the sum of each one's softmax, so fixed exponential noise is then added.
That makes the picks a priority sample: the best items are always in it, and a few others stand
for the rest.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Codes, Floats, Offsets
from neuralcf.engines.cpu.compiling import compiled, inlined, kernel
from neuralcf.engines.cpu.fusion.features import HAD, Columns, FeatureBuilder, PoolScores
from neuralcf.engines.cpu.simd.memory import Pointer, address, choose, integer
from neuralcf.engines.cpu.simd.vector import (
    WIDTH,
    any_reaches,
    at_least,
    greatest,
    if_below,
    load,
    splat,
    store,
    total,
)

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # Its multiples spread evenly between whole numbers.
# `z / (1 + |z| / 4)` is within a fifth of the `asinh` that a ranker reads, and takes less time.
_SQUASH = 0.25
_BISECTIONS = 14
_SEARCHED_RANGE = np.float32(256)  # Below the best value. No softmax has use for what lies beyond.
_OUT = np.float32(-1e30)


class FirstStage(NamedTuple):
    """Picks about `size` items, in equal shares for some rankers, and those of a user's history."""

    weights: Floats
    """A row for each ranker, and a column for each of the components' scores."""
    priors: Floats
    """A row for each ranker: what each item gets from its own features."""
    noise: Floats
    size: int
    list_length: int
    """So many of a user's best picks rank above all items that were not picked."""

    @classmethod
    def of(
        cls,
        builder: FeatureBuilder,
        slopes: Sequence[Floats],
        size: int,
        sharpness: float,
        list_length: int,
    ) -> "FirstStage":
        """Build from the rankers' slopes. With more `sharpness` the noise counts for less."""
        ends = np.cumsum(
            [len(builder.scores), len(builder.pair_features), len(builder.item_features)]
        )
        weights, _, by_item, _ = np.hsplit(
            np.float32(sharpness) * np.array(slopes, np.float32), ends
        )
        evenly = np.arange(1, builder.n_items + 1) * _GOLDEN_RATIO % 1
        noise = -np.log(evenly + 1e-12).astype(np.float32)
        priors = np.einsum("rf,fi->ri", by_item, builder.item_features)
        return cls(weights.copy(), np.ascontiguousarray(priors), noise, size, list_length)

    def of_ranker(self, number: int) -> "FirstStage":
        """Return the first stage of only one of the rankers."""
        one = slice(number, number + 1)
        return self._replace(weights=self.weights[one], priors=self.priors[one])

    def pick(self, scores: PoolScores, seen: CSR, had: CSR, left_out: CSR | None) -> Columns:
        """Return each user's picks, in rising order.

        `seen` and `had` have a row for each user code. `left_out` has one for each user of
        `scores`, and of its items those that the user has had need no score.
        """
        users, pool = scores.users, scores.pool
        capacity = len(pool.indices)
        picks = CSR(np.empty(len(users) + 1, np.int64), np.empty(capacity, np.int32))
        places = np.empty(capacity, np.int64)
        counts = np.empty(capacity, np.float32)
        priorities = np.empty((len(self.weights), int(pool.lengths.max()) + WIDTH), np.float32)
        left_out = left_out or CSR(np.zeros(len(users) + 1, np.int64), picks.indices)
        given = scores.values, scores.centres, scores.scales, pool, users
        has_own = _pick(self, *given, seen, had, left_out, priorities, picks, places, counts)
        size = picks.indptr[-1]
        items = CSR(picks.indptr, picks.indices[:size])
        return Columns(items, places[:size], counts[:size], has_own)

    def bounds(self, picks: Columns, scores: Floats, users: int) -> Floats:
        """Return for each user a score that `list_length` of their unseen picks reach."""
        bounds = np.empty(users, np.float32)
        scratch = np.empty(len(scores) + WIDTH, np.float32)
        _bounds(picks.items.indptr, picks.counts, scores, self.list_length, scratch, bounds)
        return bounds


@compiled
def _threshold(values: Pointer, size: int, count: int) -> np.float32:
    """Return a value that `count` or a few more of some values reach, by bisection.

    It overwrites a vector's width past their end.
    """
    store(values + size, splat(_OUT))
    best = splat(_OUT)
    for at in range(0, size, WIDTH):
        best = at_least(best, load(values + at))
    step = _SEARCHED_RANGE
    threshold = greatest(best) - step
    for _ in range(_BISECTIONS):
        step *= np.float32(0.5)
        reached = splat(0.0)
        for at in range(0, size, WIDTH):
            reached = reached + if_below(load(values + at), threshold + step, 0.0, 1.0)
        if total(reached) >= count:
            threshold += step
    return np.float32(threshold)


@compiled
def _place(lists: CSR, row: int, item: int) -> int:
    """Return an item's place in one sorted row, or the row's length if it is not there."""
    items = address(lists.indices) + lists.indptr[row]
    size = count = lists.indptr[row + 1] - lists.indptr[row]
    if item < size and items[item] == item:  # As in a pool of all items.
        return int(integer(item))
    low = integer(0)
    while count > 1:
        low = choose(items[low + (count >> 1)] <= item, low + (count >> 1), low)
        count -= count >> 1
    return int(low if size and items[low] == item else size)


@inlined
def _has(lists: CSR, row: int, item: int) -> bool:
    return _place(lists, row, item) < lists.indptr[row + 1] - lists.indptr[row]  # type: ignore[no-any-return]


@inlined
def _reach(lists: CSR, row: int, entry: int, item: int) -> int:
    """Return the first entry of a sorted row, from `entry` on, whose item is not below `item`."""
    while entry < lists.indptr[row + 1] and lists.indices[entry] < item:
        entry += 1
    return entry


@inlined
def _is_at(lists: CSR, row: int, entry: int, item: int) -> bool:
    return bool(entry < lists.indptr[row + 1] and lists.indices[entry] == item)


@kernel
def _pick(
    stage: FirstStage,
    values: Floats,
    centres: Floats,
    scales: Floats,
    pool: CSR,
    users: Codes,
    seen: CSR,
    had: CSR,
    left_out: CSR,
    priorities: Floats,
    picks: CSR,
    places: Offsets,
    counts: Floats,
) -> bool:
    """Fill `picks`, `places` and `counts`. Returns whether any pick is of its user's history."""
    end = picks.indptr[0] = integer(0)
    has_own = False
    margins = address(priorities[0])
    noise = address(stage.noise)
    is_sample = len(priorities) > 1
    for row in range(len(users)):
        user = users[row]
        first = pool.indptr[row]
        size = pool.indptr[row + 1] - first
        items = address(pool.indices) + first
        for ranker in range(len(priorities)):
            own = address(priorities[ranker])
            priors = address(stage.priors[ranker])
            if size == len(stage.noise):  # The pool is every item, so this loop is vectorised.
                for at in range(size):
                    own[at] = priors[at] + noise[at] * np.float32(is_sample)
            else:
                for at in range(size):
                    own[at] = priors[items[at]] + (noise[items[at]] if is_sample else np.float32(0))
            store(own + size, splat(0.0))
        for score in range(len(centres)):
            raw = address(values[score]) + first
            centre = centres[score, row]
            scale = scales[score, row]
            for at in range(0, size, WIDTH):
                z = (load(raw + at) - centre) * scale
                z = z / (1.0 + _SQUASH * at_least(z, 0.0 - z))
                for ranker in range(len(priorities)):
                    own = address(priorities) + ranker * priorities.shape[1] + at
                    store(own, load(own) + stage.weights[ranker, score] * z)

        # An item's margin is the most by which it passes any ranker's threshold.
        history = range(seen.indptr[user], seen.indptr[user + 1])
        for entry in history:
            place = _place(pool, row, seen.indices[entry])
            for ranker in range(len(priorities)):
                priorities[ranker, place] = _OUT
        for ranker in range(len(priorities)):
            own = address(priorities[ranker])
            threshold = _threshold(own, size, stage.size // len(priorities))
            for at in range(0, size, WIDTH):
                best = load(margins + at) if ranker else splat(_OUT)
                store(margins + at, at_least(load(own + at) - threshold, best))
        in_left_out = left_out.indptr[row]
        in_had = had.indptr[user]
        for entry in history:
            item = seen.indices[entry]
            in_left_out = _reach(left_out, row, in_left_out, item)
            in_had = _reach(had, user, in_had, item)
            if not (_is_at(left_out, row, in_left_out, item) and _is_at(had, user, in_had, item)):
                margins[_place(pool, row, item)] = -_OUT
                has_own = True

        for start in range(0, size, WIDTH):
            if not any_reaches(load(margins + start), 0.0):
                continue
            for at in range(start, min(start + WIDTH, size)):
                if margins[at] >= 0:
                    picks.indices[end] = items[at]
                    places[end] = first + at
                    # One over the chance of a pick, had the noise been random.
                    counts[end] = math.exp(max(noise[items[at]] * is_sample - margins[at], 0.0))
                    if margins[at] == -_OUT and _has(had, user, items[at]):
                        counts[end] = HAD
                    end += 1
        picks.indptr[row + 1] = end
    return has_own


@kernel
def _bounds(
    indptr: Offsets, counts: Floats, scores: Floats, count: int, scratch: Floats, bounds: Floats
) -> None:
    for row in range(len(bounds)):
        size = integer(0)
        for at in range(indptr[row], indptr[row + 1]):
            scratch[size] = scores[at]
            size += counts[at] > 0
        bounds[row] = _threshold(address(scratch), size, count) if size else -_OUT
