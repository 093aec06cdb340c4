"""The compiled parts of training the history network.

A worker's batch is some users' sequences, and examples cut from them. It works on a compact copy of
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

# The logit of a masked negative. It is finite, so that differences of logits are never NaN.
MASKED = -1e30
# Differences of logits are clamped to this, so that their exponential fits a float64.
_MAX_EXPONENT = 300.0


class Examples(NamedTuple):
    """Training examples, as positions in a batch's sequences.

    Example n reads its user's entries before `cuts[n]`, and predicts those from there to
    `stops[n]`.
    """

    starts: Offsets
    """User u has the examples from `starts[u]` to `starts[u + 1]`, in the order of time."""
    cuts: Offsets
    stops: Offsets


def shuffled(timeline: Timeline, random: np.random.Generator) -> CSR:
    """Return each user's items in time order, with ties in a random order."""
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
    """Copy each distinct item's row to the next slot of `rows`. Returns the number of slots.

    `items` is overwritten with the slots, and `used` gets each slot's item.
    """
    count = 0
    width = rows.shape[1]
    for at in range(len(items)):
        item = items[at]
        slot = slot_of[items[at]]
        if slot >= count or used[slot] != item:  # Not yet in this batch: `slot_of` is stale.
            slot_of[item] = slot = count
            used[slot] = item
            count += 1
            copy(address(rows[slot]), address(table[item]), width)
            clear(address(gradients[slot]), width)
        items[at] = slot
    return count


@inlined
def _scale(decay: float, count: int) -> np.float32:
    """Return 1 over the L2 norm of a running sum's `count` weights."""
    squares = count if decay == 1 else (1 - decay ** min(2 * count, 1024)) / (1 - decay * decay)
    return np.float32(1 / math.sqrt(squares))


@kernel
def running_sums(
    sequences: CSR, examples: Examples, rows: Floats, decays: Floats, sums: Floats, out: Floats
) -> None:
    """Fill `out` with each example's normalised sum of input embeddings at each decay."""
    width = sums.shape[1]
    mode = flush_denormals()
    for user in range(len(sequences.indptr) - 1):
        clear(address(sums), sums.size)
        first = known = sequences.indptr[user]
        for example in range(examples.starts[user], examples.starts[user + 1]):
            cut = examples.cuts[example]
            for number, decay in enumerate(decays):
                running = address(sums[number])
                result = address(out[example]) + number * width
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
    """Backpropagate `deltas` through `running_sums`, adding to the embeddings' `gradients`."""
    width = sums.shape[1]
    mode = flush_denormals()
    for user in range(len(sequences.indptr) - 1):
        clear(address(sums), sums.size)
        first = sequences.indptr[user]
        for example in range(examples.starts[user + 1] - 1, examples.starts[user] - 1, -1):
            cut = examples.cuts[example]
            earlier = examples.cuts[example - 1] if example > examples.starts[user] else first
            for number, decay in enumerate(decays):
                running = address(sums[number])
                delta = address(deltas[example]) + number * width
                add_scaled(running, delta, _scale(decay, cut - first), width)
                for row in range(cut - 1, earlier - 1, -1):
                    gradient = address(gradients[sequences.indices[row]])
                    for at in range(0, width, WIDTH):
                        store(gradient + at, load(gradient + at) + load(running + at))
                        store(running + at, decay * load(running + at))
    restore_float_mode(mode)


@kernel
def softmax_gradients(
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
    """Compute the sampled softmax loss. Returns the sum over examples of their positives' mean.

    Each positive competes with the negatives that are not in its user's sequence so far. The
    negatives' `scores` are replaced by their gradients. The positives' gradients go straight on to
    `query_deltas` and `gradients`.
    """
    loss = 0.0
    width = queries.shape[1]
    negatives = len(corrections)
    mode = flush_denormals()
    offset = address(offsets)
    for user in range(len(sequences.indptr) - 1):
        copy(offset, address(corrections), negatives)
        masked = sequences.indptr[user]
        for example in range(examples.starts[user], examples.starts[user + 1]):
            stop = examples.stops[example]
            for slot in sequences.indices[masked:stop]:
                if slot < negatives:
                    offset[slot] = MASKED
            masked = stop
            row = address(scores[example])
            sums = splat(0.0)
            peaks = splat(MASKED)
            for at in range(0, negatives, WIDTH):
                store(row + at, load(row + at) + load(offset + at))
                peaks = at_least(load(row + at), peaks)
            peak = greatest(peaks)
            for at in range(0, negatives, WIDTH):
                store(row + at, exp(load(row + at) - peak))
                sums = sums + load(row + at)
            negative_mass = np.float64(total(sums))
            negative_scale = 0.0
            query = address(queries[example])
            delta = address(query_deltas[example])
            clear(delta, width)
            weight = 1 / (stop - examples.cuts[example])
            for slot in sequences.indices[examples.cuts[example] : stop]:
                output = address(rows[slot]) + width
                mass = math.exp(
                    min(max(dot(query, output, width) - peak, -_MAX_EXPONENT), _MAX_EXPONENT)
                )
                share = weight / (mass + negative_mass)
                loss = loss - weight * math.log(mass / (mass + negative_mass))
                negative_scale = negative_scale + share
                add_scaled(delta, output, np.float32(-negative_mass * share), width)
                add_scaled(
                    address(gradients[slot]) + width,
                    query,
                    np.float32(-negative_mass * share),
                    width,
                )
            for at in range(0, negatives, WIDTH):
                store(row + at, load(row + at) * negative_scale)
    restore_float_mode(mode)
    return loss


@kernel
def update_rows(
    table: Floats,
    slot_of: Codes,
    used: Codes,
    counts: Offsets,
    gradients: Floats,
    shard: int,
    rate: float,
    step: int,
) -> None:
    """Take an Adam step on one shard of the batch's rows, by the sum of the workers' gradients."""
    workers, _, width = gradients.shape
    rule = rule_at(ADAM, rate, step)
    mode = flush_denormals()
    for worker in range(workers):
        for slot in range(counts[worker]):
            item = used[worker, slot]
            if item % workers != shard:
                continue
            gradient = address(gradients[worker, slot])
            is_first = True
            for other in range(workers):
                there = slot_of[other, item]
                if other != worker and there < counts[other] and used[other, there] == item:
                    is_first &= other > worker
                    if is_first:
                        add_scaled(gradient, address(gradients[other, there]), np.float32(1), width)
            row = address(table[item])
            for at in range(0, width if is_first else 0, WIDTH):
                descend(rule, row + at, width, load(gradient + at))
    restore_float_mode(mode)


@kernel
def update_flat(state: Floats, gradient: Floats, rate: float, step: int) -> None:
    """Take an Adam step on `state[0]`, whose moments are the next two rows."""
    rule = rule_at(ADAM, rate, step)
    mode = flush_denormals()
    weights = address(state)
    for at in range(0, len(gradient), WIDTH):
        descend(rule, weights + at, state.shape[1], load(address(gradient) + at))
    restore_float_mode(mode)
