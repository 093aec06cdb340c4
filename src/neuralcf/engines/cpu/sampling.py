"""Drawing the items that a user has not touched."""

from typing import NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Array, Codes, Floats, Offsets
from neuralcf.engines.cpu.compiling import inlined, kernel
from neuralcf.engines.cpu.simd.memory import Pointer, address, choose, integer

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
    return int(integer((bits >> np.uint64(32)) * np.uint64(limit) >> np.uint64(32)))


def new_key(random: np.random.Generator) -> int:
    return int(random.integers(2**63))


@inlined
def nth_unseen(seen: Pointer, count: int, nth: int) -> int:
    """Find it by bisection, so that a user who has nearly everything costs no more than others."""
    below = 0
    while count > 1:
        middle = below + (count >> 1)
        below = choose(seen[middle] - middle <= nth, middle, below)
        count -= count >> 1
    return nth + below + int(count > 0 and seen[below] - below <= nth)


class Pass(NamedTuple):
    """One of an epoch's passes. Each gives one row for each positive, which bounds the memory.

    A pointwise epoch shows each positive in one pass, and a fresh negative for it in the others.
    """

    number: int
    passes: int
    pairwise: bool
    avoid_seen: bool
    epoch_key: int
    draw_key: int
    shuffle_key: int
    groups: Array
    """The group of each item. A pairwise row keeps within one."""


@kernel
def sample_pass(
    plan: Pass,
    seen: CSR,
    weights: Floats,
    draws: Codes,
    samples: Array,
    users: Codes,
    place: int,
    owners: Codes,
    starts: Offsets,
    ends: Offsets,
) -> None:
    """Write some users' rows from `place` on. Group g's are `samples[starts[g]:ends[g]]`.

    `owners` is scratch, in which an item may name one user who has it.
    """
    groups, items = address(plan.groups), address(seen.indices)
    start_of, end_of = address(starts), address(ends)
    for group in range(len(starts)):
        end_of[group] = 0
    free = origin = address(draws) + place
    for user in users:
        first, last = seen.indptr[user], seen.indptr[user + 1]
        drawn, free = free + -first, free + (last - first)
        for at in range(first, last if plan.avoid_seen else first):
            address(owners)[items[at]] = user
        _draw(plan, items, first, last, len(starts), address(owners), user, drawn)
        for at in range(first, last):
            if drawn[at] != _NOTHING:
                end_of[groups[choose(drawn[at] == _POSITIVE, items[at], drawn[at])]] += 1
    for group in range(len(starts)):
        start_of[group], end_of[group], place = place, place, place + end_of[group]

    free = origin
    for user in users:
        first, last = seen.indptr[user], seen.indptr[user + 1]
        drawn, free = free + -first, free + (last - first)
        for at in range(first, last):
            if drawn[at] == _NOTHING:
                continue
            positive = plan.pairwise | (drawn[at] == _POSITIVE)
            item = choose(positive, items[at], drawn[at])
            start, end = start_of[groups[item]], end_of[groups[item]]
            end_of[groups[item]] = end + 1
            # Fisher and Yates's shuffle, done as the rows arrive.
            place = start + random_below(plan.shuffle_key, at, end - start + 1)
            samples[np.uint64(end)] = samples[np.uint64(place)]
            row = samples[np.uint64(place)]
            row.user, row.item, row.rival = user, item, drawn[at]
            row.weight = address(weights)[at] * positive + (positive - 1)


@inlined
def _draw(
    plan: Pass,
    items: Pointer,
    first: int,
    end: int,
    n_groups: int,
    owners: Pointer,
    user: int,
    drawn: Pointer,
) -> None:
    """For each of one user's positives: a negative, the positive itself, or nothing."""
    avoided = (end - first) * plan.avoid_seen
    groups, unseen = address(plan.groups), len(plan.groups) - avoided
    for at in range(first, end):
        draw = _NOTHING
        for attempt in range(_TRIES_A_GROUP * n_groups if unseen else 0):
            rival = random_below(plan.draw_key, at + (attempt << 41), len(plan.groups))
            if owners[rival] == user:  # Its chance is shared evenly among the unseen items.
                nth = random_below(plan.draw_key, at + (attempt << 41) + (1 << 40), unseen)
                rival = nth_unseen(items + first, avoided, nth)
            if not plan.pairwise or groups[rival] == groups[items[at]]:
                draw = rival
                break
        its_turn = random_below(plan.epoch_key, at, plan.passes) == plan.number
        drawn[at] = choose(its_turn & (not plan.pairwise), _POSITIVE, draw)


def distinct_unseen(seen: CSR, wanted: Array | int, n_items: int, key: int) -> CSR:
    """For each sorted list, `wanted` different items from outside it, or as many as there are."""
    lengths = np.minimum(wanted, n_items - seen.lengths)
    drawn = CSR.of_lengths(lengths, np.empty(lengths.sum(), np.int32))
    _draw_distinct(seen, key, np.full(n_items, -1, np.int32), drawn)
    return drawn


@kernel
def _draw_distinct(seen: CSR, key: int, taken_by: Codes, drawn: CSR) -> None:
    for owner in range(len(seen.indptr) - 1):
        first, count = seen.indptr[owner], seen.indptr[owner + 1] - seen.indptr[owner]
        end = drawn.indptr[owner + 1]
        for at in range(drawn.indptr[owner], end):  # Floyd's sampling, which never draws twice.
            highest = len(taken_by) - count - (end - at)
            nth = random_below(key, at, highest + 1)
            if taken_by[nth] == owner:
                nth = highest
            taken_by[nth] = owner
            drawn.indices[at] = nth_unseen(address(seen.indices) + first, count, nth)
