"""Drawing the items that a user has not touched."""

from typing import NamedTuple

import numpy as np

from neuralcf.arrays import Array, Codes, Floats, Lists, Offsets
from neuralcf.engines.cpu.compiling import inlined, kernel
from neuralcf.engines.cpu.memory import Pointer, address

SAMPLE = np.dtype([("user", "i4"), ("item", "i4"), ("rival", "i4"), ("weight", "f4")])
"""A training row. A negative has a weight below zero; only a pairwise row has a rival."""

_NOTHING, _POSITIVE = -1, -2
_TRIES_A_GROUP = 16


@inlined
def random_below(key: int, counter: int, limit: int) -> int:
    """The `counter`th number of the stream `key`, from 0 to `limit` - 1, by SplitMix64."""
    bits = np.uint64(key) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits >> np.uint64(32)) * np.uint64(limit) >> np.uint64(32))  # type: ignore[return-value]


def new_key(random: np.random.Generator) -> int:
    return int(random.integers(2**63))


@inlined
def nth_unseen(seen: Pointer, count: int, nth: int) -> int:
    """Find it by bisection, so that a user who has nearly everything costs no more than others."""
    below = 0
    while count > 1:
        half = count >> 1
        below += half * (seen[below + half] - (below + half) <= nth)
        count -= half
    return nth + below + (count > 0 and seen[below] - below <= nth)  # type: ignore[no-any-return]


class Pass(NamedTuple):
    """One of an epoch's passes. Each gives one row for each positive, which bounds the memory.

    A pointwise epoch shows each positive in one pass, and a fresh negative for it in the others.
    """

    number: int
    passes: int
    pairwise: bool
    epoch_key: int
    draw_key: int
    shuffle_key: int
    groups: Array
    """The group of each item. A pairwise row keeps within one."""


@kernel
def sample_pass(
    plan: Pass,
    seen: Lists,
    weights: Floats,
    users: tuple[int, int],
    draws: Codes,
    samples: Array,
    starts: Offsets,
    ends: Offsets,
) -> None:
    """Write a range of users' rows. Those of item group g are `samples[starts[g]:ends[g]]`."""
    groups, n_groups = address(plan.groups), len(starts)
    for group in range(n_groups):
        ends[group] = 0
    for user in range(*users):
        first, end = seen.starts[user], seen.starts[user + 1]
        history, unseen = address(seen.codes) + first, len(plan.groups) - (end - first)
        for at in range(first, end):
            item, draw = seen.codes[at], _NOTHING
            if not plan.pairwise and random_below(plan.epoch_key, at, plan.passes) == plan.number:
                draw = _POSITIVE
            elif unseen:
                for attempt in range(_TRIES_A_GROUP * n_groups):
                    nth = random_below(plan.draw_key, at + (attempt << 40), unseen)
                    rival = nth_unseen(history, end - first, nth)
                    if not plan.pairwise or groups[rival] == groups[item]:
                        item = draw = rival
                        break
            draws[at] = draw
            ends[groups[item]] += draw != _NOTHING

    place = seen.starts[users[0]]
    for group in range(n_groups):
        starts[group], ends[group], place = place, place, place + ends[group]

    for user in range(*users):
        for at in range(seen.starts[user], seen.starts[user + 1]):
            if draws[at] == _NOTHING:
                continue
            positive = plan.pairwise or draws[at] == _POSITIVE
            item = seen.codes[at] if positive else draws[at]
            start, end = starts[groups[item]], ends[groups[item]]
            ends[groups[item]] = end + 1
            # Fisher and Yates's shuffle, done as the rows arrive.
            place = start + random_below(plan.shuffle_key, at, end - start + 1)
            samples[end] = samples[place]
            row = samples[place]
            row.user, row.item, row.rival = user, item, draws[at]
            row.weight = weights[at] if positive else -1.0


def distinct_unseen(seen: Lists, wanted: Array | int, n_items: int, key: int) -> Lists:
    """For each sorted list, `wanted` different items from outside it, or as many as there are."""
    lengths = np.minimum(wanted, n_items - seen.lengths)
    drawn = Lists.of_lengths(lengths, np.empty(lengths.sum(), np.int32))
    _draw_distinct(seen, key, np.full(n_items, -1, np.int32), drawn)
    return drawn


@kernel
def _draw_distinct(seen: Lists, key: int, taken_by: Codes, drawn: Lists) -> None:
    for owner in range(len(seen.starts) - 1):
        first, count = seen.starts[owner], seen.starts[owner + 1] - seen.starts[owner]
        end = drawn.starts[owner + 1]
        for at in range(drawn.starts[owner], end):  # Floyd's sampling, which never draws twice.
            highest = len(taken_by) - count - (end - at)
            nth = random_below(key, at, highest + 1)
            if taken_by[nth] == owner:
                nth = highest
            taken_by[nth] = owner
            drawn.codes[at] = nth_unseen(address(seen.codes) + first, count, nth)
