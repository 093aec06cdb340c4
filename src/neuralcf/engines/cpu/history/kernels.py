"""The compiled parts of training the history network.

A lane's batch is some users' sequences, and examples cut from them. It works on a compact copy of
the rows that it needs, each `[input embedding | output embedding]`, with the negatives first.
"""

import math
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Codes, Floats, Offsets
from neuralcf.engines.cpu.compiling import inlined, kernel
from neuralcf.engines.cpu.network.optimizers import ADAM, descend, rule_at
from neuralcf.engines.cpu.sampling import new_key, random_below
from neuralcf.engines.cpu.simd.matrices import add_scaled, clear, copy, dot
from neuralcf.engines.cpu.simd.memory import Pointer, address, flush_denormals, restore_float_mode
from neuralcf.engines.cpu.simd.vector import (
    WIDTH,
    at_least,
    exp,
    greatest,
    load,
    splat,
    store,
    total,
)
from neuralcf.timeline import Timeline

MASKED = -1e30
_FAR = 300.0  # A lead whose exponent still fits a 64-bit float.


class Examples(NamedTuple):
    """Example n knows its user's rows before `cuts[n]`, and predicts those up to `stops[n]`."""

    starts: Offsets
    """User u has the examples from `starts[u]` to `starts[u + 1]`, in the order of time."""
    cuts: Offsets
    stops: Offsets


def shuffled(timeline: Timeline, random: np.random.Generator) -> CSR:
    """The users' items in one of the orders that their times allow."""
    codes = timeline.lists.indices.copy()
    _shuffle_ties(codes, timeline.ties(), new_key(random))
    return CSR(timeline.lists.indptr, codes)


@kernel
def _shuffle_ties(codes: Codes, ties: Offsets, key: int) -> None:
    for tie in range(len(ties) - 1):
        for at in range(ties[tie] + 1, ties[tie + 1]):
            other = ties[tie] + random_below(key, at, at - ties[tie] + 1)
            codes[at], codes[other] = codes[other], codes[at]


@kernel
def gather_rows(
    table: Floats, items: Codes, slot_of: Codes, used: Codes, rows: Floats, gradients: Floats
) -> int:
    """Copy each distinct item's row to the next slot, and turn `items` into slots, in place."""
    count, width = 0, rows.shape[1]
    for at in range(len(items)):
        item, slot = items[at], slot_of[items[at]]
        if slot >= count or used[slot] != item:  # What earlier batches left behind fails this.
            slot_of[item] = slot = count
            used[slot], count = item, count + 1
            copy(address(rows[slot]), address(table[item]), width)
            clear(address(gradients[slot]), width)
        items[at] = slot
    return count


@inlined
def _scale(decay: float, count: int) -> np.float32:
    """One over the root of a running sum's squared weights."""
    squares = count if decay == 1 else (1 - decay ** min(2 * count, 1024)) / (1 - decay * decay)
    return np.float32(1 / math.sqrt(squares))


@kernel
def running_sums(
    sequences: CSR, examples: Examples, rows: Floats, decays: Floats, sums: Floats, out: Floats
) -> None:
    """For each example, a scaled sum of the known rows' input embeddings at each decay."""
    width, mode = sums.shape[1], flush_denormals()
    for user in range(len(sequences.indptr) - 1):
        clear(address(sums), sums.size)
        first = known = sequences.indptr[user]
        for example in range(examples.starts[user], examples.starts[user + 1]):
            cut = examples.cuts[example]
            for number, decay in enumerate(decays):
                running, result = address(sums[number]), address(out[example]) + number * width
                for row in range(known, cut):
                    _decay_and_add(running, decay, address(rows[sequences.indices[row]]), width)
                scale = _scale(decay, cut - first)
                for at in range(0, width, WIDTH):
                    store(result + at, scale * load(running + at))
            known = cut
    restore_float_mode(mode)


@inlined
def _decay_and_add(running: Pointer, decay: np.float32, row: Pointer, width: int) -> None:
    for at in range(0, width, WIDTH):
        store(running + at, decay * load(running + at) + load(row + at))


@kernel
def running_sums_backward(
    sequences: CSR,
    examples: Examples,
    deltas: Floats,
    decays: Floats,
    sums: Floats,
    gradients: Floats,
) -> None:
    width, mode = sums.shape[1], flush_denormals()
    for user in range(len(sequences.indptr) - 1):
        clear(address(sums), sums.size)
        first = sequences.indptr[user]
        for example in range(examples.starts[user + 1] - 1, examples.starts[user] - 1, -1):
            cut = examples.cuts[example]
            earlier = examples.cuts[example - 1] if example > examples.starts[user] else first
            for number, decay in enumerate(decays):
                running, delta = address(sums[number]), address(deltas[example]) + number * width
                add_scaled(running, delta, _scale(decay, cut - first), width)
                for row in range(cut - 1, earlier - 1, -1):
                    gradient = address(gradients[sequences.indices[row]])
                    for at in range(0, width, WIDTH):
                        store(gradient + at, load(gradient + at) + load(running + at))
                        store(running + at, decay * load(running + at))
    restore_float_mode(mode)


@kernel
def softmax_slopes(
    sequences: CSR,
    examples: Examples,
    queries: Floats,
    rows: Floats,
    corrections: Floats,
    offsets: Floats,
    scores: Floats,
    query_deltas: Floats,
    gradients: Floats,
) -> float:
    """Each positive against the negatives that are not in its user's sequence so far.

    The negatives' `scores` become their slopes; the positives' go straight on to `query_deltas`
    and `gradients`. Returns the sum of the examples' losses, each the mean over its positives.
    """
    loss, width, negatives = 0.0, queries.shape[1], len(corrections)
    mode, offset = flush_denormals(), address(offsets)
    for user in range(len(sequences.indptr) - 1):
        copy(offset, address(corrections), negatives)
        masked = sequences.indptr[user]
        for example in range(examples.starts[user], examples.starts[user + 1]):
            stop = examples.stops[example]
            for slot in sequences.indices[masked:stop]:
                if slot < negatives:
                    offset[slot] = MASKED
            masked, row, sums, peaks = stop, address(scores[example]), splat(0.0), splat(MASKED)
            for at in range(0, negatives, WIDTH):
                store(row + at, load(row + at) + load(offset + at))
                peaks = at_least(load(row + at), peaks)
            peak = greatest(peaks)
            for at in range(0, negatives, WIDTH):
                store(row + at, exp(load(row + at) - peak))
                sums = sums + load(row + at)
            rest, slope = np.float64(total(sums)), 0.0
            query, delta = address(queries[example]), address(query_deltas[example])
            clear(delta, width)
            weight = 1 / (stop - examples.cuts[example])
            for slot in sequences.indices[examples.cuts[example] : stop]:
                output = address(rows[slot]) + width
                mass = math.exp(min(max(dot(query, output, width) - peak, -_FAR), _FAR))
                share = weight / (mass + rest)
                loss, slope = loss - weight * math.log(mass / (mass + rest)), slope + share
                add_scaled(delta, output, np.float32(-rest * share), width)
                add_scaled(
                    address(gradients[slot]) + width, query, np.float32(-rest * share), width
                )
            for at in range(0, negatives, WIDTH):
                store(row + at, load(row + at) * slope)
    restore_float_mode(mode)
    return loss


@kernel
def update_rows(
    table: Floats,
    slot_of: Codes,
    used: Codes,
    counts: Offsets,
    gradients: Floats,
    part: int,
    rate: float,
    step: int,
) -> None:
    """Adam on one part of the rows that any lane used, along the sum of the lanes' gradients."""
    lanes, _, width = gradients.shape
    rule, mode = rule_at(ADAM, rate, step), flush_denormals()
    for lane in range(lanes):
        for slot in range(counts[lane]):
            item = used[lane, slot]
            if item % lanes != part:
                continue
            gradient, is_first = address(gradients[lane, slot]), True
            for other in range(lanes):
                there = slot_of[other, item]
                if other != lane and there < counts[other] and used[other, there] == item:
                    is_first &= other > lane
                    if is_first:
                        add_scaled(gradient, address(gradients[other, there]), np.float32(1), width)
            row = address(table[item])
            for at in range(0, width if is_first else 0, WIDTH):
                descend(rule, row + at, width, load(gradient + at))
    restore_float_mode(mode)


@kernel
def update_flat(state: Floats, gradient: Floats, rate: float, step: int) -> None:
    """Adam on `state[0]`, whose moments are the next two rows."""
    rule, mode, weights = rule_at(ADAM, rate, step), flush_denormals(), address(state)
    for at in range(0, len(gradient), WIDTH):
        descend(rule, weights + at, state.shape[1], load(address(gradient) + at))
    restore_float_mode(mode)
