"""One worker's part of a training step of the history network.

A worker works on a compact copy of the rows that it needs, each `[input embedding | output
embedding]`, with the negatives first.
"""

import math
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Codes, Floats
from neuralcf.engines.cpu.compiling import compiled, inlined, kernel
from neuralcf.engines.cpu.history.examples import MASKED, Examples
from neuralcf.engines.cpu.history.layers import (
    BLOCK,
    Activations,
    Layers,
    backward,
    forward,
    sum_scale,
    transpose_layer,
)
from neuralcf.engines.cpu.simd.matrices import (
    NO_FLOOR,
    add_scaled,
    by_rows,
    clear,
    copy,
    dot,
    multiply,
    transpose,
    transposed_view,
    zeros_like,
)
from neuralcf.engines.cpu.simd.memory import (
    Pointer,
    address,
    flush_denormals,
    integer,
    restore_float_mode,
)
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

# Differences of logits are clamped to this, so that their exponential fits a float64.
_MAX_EXPONENT = 300.0
_NEGATIVES_IN_CACHE = 96


class Batch(NamedTuple):
    """One worker's part of a step. All of its examples share the negatives."""

    sequences: CSR
    examples: Examples
    negatives: Codes
    corrections: Floats
    """The log of how many items of the catalogue each negative stands for."""
    mask: Floats
    """Dropout's factors for the running sums."""


class Worker(NamedTuple):
    """One worker's memory."""

    slot_of: Codes
    """Each item's place in `rows`, which holds only if `used` agrees."""
    used: Codes
    rows: Floats
    row_gradients: Floats
    layer_gradients: Layers
    transposed: Layers
    values: Activations
    deltas: Activations
    running: Floats
    """A running sum for each decay."""
    negatives: Floats
    """The negatives' output embeddings, as columns."""
    scores: Floats
    """A block's scores of the negatives, and then one user's offsets to them."""


@kernel
def find_gradients(
    table: Floats,
    layers: Layers,
    decays: Floats,
    batch: Batch,
    own: Worker,
    slots: Codes,
    sums: Floats,
) -> tuple[float, int]:
    """Compute a batch's gradients. Returns the sum of its losses, and the number of rows used.

    `slots` has the negatives and then the sequences' items, and is overwritten. `sums` is memory
    of the mask's shape.
    """
    mode = flush_denormals()
    used = _gather_rows(table, slots, own)
    sequences = CSR(batch.sequences.indptr, slots[len(batch.negatives) :])
    examples = batch.examples
    for number in range(len(layers)):
        transpose_layer(layers[number], own.transposed[number])
        clear(address(own.layer_gradients[number]), layers[number].size)
    width = len(own.negatives)
    count = len(batch.negatives) + -len(batch.negatives) % WIDTH
    negatives = by_rows(address(own.rows) + width, 2 * width)
    negative_gradients = by_rows(address(own.row_gradients) + width, 2 * width)
    columns = by_rows(address(own.negatives), own.negatives.shape[1])
    transpose(columns, negatives, count, width)
    scores = by_rows(address(own.scores), own.scores.shape[1])
    queries = by_rows(address(own.values.queries), width)
    deltas = by_rows(address(own.deltas.queries), width)

    _running_sums(sequences, batch, own, decays, sums)
    loss = 0.0
    for first in range(0, len(sums), BLOCK):
        rows = min(BLOCK, len(sums) - first)
        forward(layers, address(sums[first]), rows, own.values)
        multiply(scores, queries, columns, (rows, width, count), zeros_like(scores), NO_FLOOR)
        loss += _softmax_gradients(sequences, examples, batch.corrections, own, first, rows)
        for at in range(0, count, _NEGATIVES_IN_CACHE):
            some = min(_NEGATIVES_IN_CACHE, count - at)
            left = by_rows(scores.data + at, scores.row_step)
            right = by_rows(negatives.data + at * 2 * width, 2 * width)
            multiply(deltas, left, right, (rows, some, width), deltas, NO_FLOOR)
            out = by_rows(negative_gradients.data + at * 2 * width, 2 * width)
            multiply(out, transposed_view(left), queries, (some, rows, width), out, NO_FLOOR)
        block = address(sums[first])
        backward(own.transposed, block, rows, own.values, own.deltas, own.layer_gradients)
    _running_sums_backward(sequences, batch, own, decays, sums)
    restore_float_mode(mode)
    return loss, used


@inlined
def _gather_rows(table: Floats, items: Codes, own: Worker) -> int:
    """Copy each distinct item's row to the next slot. Returns the number of slots.

    `items` is overwritten with the slots.
    """
    count = integer(0)
    width = own.rows.shape[1]
    for at in range(len(items)):
        item = items[at]
        slot = integer(own.slot_of[item])
        if slot >= count or own.used[slot] != item:  # Not yet in this batch: `slot_of` is stale.
            own.slot_of[item] = slot = count
            own.used[slot] = item
            count += 1
            copy(address(own.rows[slot]), address(table[item]), width)
            clear(address(own.row_gradients[slot]), width)
        items[at] = slot
    return int(count)


@compiled
def _running_sums(sequences: CSR, batch: Batch, own: Worker, decays: Floats, out: Floats) -> None:
    """Fill `out` with each example's normalised sum of input embeddings at each decay."""
    width = own.running.shape[1]
    examples = batch.examples
    for user in range(len(sequences.indptr) - 1):
        clear(address(own.running), own.running.size)
        first = known = sequences.indptr[user]
        for example in range(examples.starts[user], examples.starts[user + 1]):
            cut = examples.cuts[example]
            for number in range(len(decays)):
                decay = decays[number]
                running = address(own.running) + number * width
                for row in range(known, cut):
                    embedding = address(own.rows) + sequences.indices[row] * 2 * width
                    for at in range(0, width, WIDTH):
                        store(running + at, decay * load(running + at) + load(embedding + at))
                result = address(out[example]) + number * width
                mask = address(batch.mask[example]) + number * width
                scale = sum_scale(decay, cut - first)
                for at in range(0, width, WIDTH):
                    store(result + at, scale * load(running + at) * load(mask + at))
            known = cut


@compiled
def _running_sums_backward(
    sequences: CSR, batch: Batch, own: Worker, decays: Floats, deltas: Floats
) -> None:
    """Backpropagate `deltas` through `_running_sums`, adding to the embeddings' gradients."""
    width = own.running.shape[1]
    examples = batch.examples
    for user in range(len(sequences.indptr) - 1):
        clear(address(own.running), own.running.size)
        first = sequences.indptr[user]
        for example in range(examples.starts[user + 1] - 1, examples.starts[user] - 1, -1):
            cut = examples.cuts[example]
            earlier = examples.cuts[example - 1] if example > examples.starts[user] else first
            for number in range(len(decays)):
                decay = decays[number]
                running = address(own.running) + number * width
                delta = address(deltas[example]) + number * width
                mask = address(batch.mask[example]) + number * width
                scale = sum_scale(decay, cut - first)
                for at in range(0, width, WIDTH):
                    store(
                        running + at,
                        load(running + at) + scale * load(delta + at) * load(mask + at),
                    )
                for row in range(cut - 1, earlier - 1, -1):
                    gradient = address(own.row_gradients) + sequences.indices[row] * 2 * width
                    for at in range(0, width, WIDTH):
                        store(gradient + at, load(gradient + at) + load(running + at))
                        store(running + at, decay * load(running + at))


@compiled
def _softmax_gradients(
    sequences: CSR, examples: Examples, corrections: Floats, own: Worker, first: int, rows: int
) -> float:
    """Compute a block's sampled softmax loss. Returns the sum of each example's positives' mean.

    Each positive competes with the negatives that are not in its user's sequence so far. The
    negatives' scores are replaced by their gradients. The positives' gradients go straight on to
    the queries' deltas and the rows' gradients.
    """
    loss = 0.0
    width = len(own.negatives)
    negatives = len(corrections) + -len(corrections) % WIDTH
    offsets = address(own.scores[BLOCK])
    user = -1
    masked = integer(0)
    for example in range(first, first + rows):
        if user < 0 or examples.starts[user + 1] <= example:
            while user < 0 or examples.starts[user + 1] <= example:
                user += 1
            for at in range(negatives):
                offsets[at] = corrections[at] if at < len(corrections) else np.float32(MASKED)
            masked = sequences.indptr[user]
        cut = examples.cuts[example]
        stop = examples.stops[example]
        for entry in range(masked, stop):
            if sequences.indices[entry] < negatives:
                offsets[sequences.indices[entry]] = MASKED
        masked = stop
        row = address(own.scores[example - first])
        peak, negative_mass = _exponentials(row, offsets, negatives)
        negative_scale = 0.0
        query = address(own.values.queries[example - first])
        delta = address(own.deltas.queries[example - first])
        clear(delta, width)
        weight = 1 / (stop - cut)
        for entry in range(cut, stop):
            place = sequences.indices[entry] * 2 * width + width
            output = address(own.rows) + place
            logit = np.float64(dot(query, output, width) - peak)
            mass = math.exp(min(max(logit, -_MAX_EXPONENT), _MAX_EXPONENT))
            share = weight / (mass + negative_mass)
            loss = loss - weight * math.log(mass / (mass + negative_mass))
            negative_scale = negative_scale + share
            pull = np.float32(-negative_mass * share)
            add_scaled(delta, output, pull, width)
            add_scaled(address(own.row_gradients) + place, query, pull, width)
        for at in range(0, negatives, WIDTH):
            store(row + at, load(row + at) * negative_scale)
    return loss


@inlined
def _exponentials(row: Pointer, offsets: Pointer, size: int) -> tuple[np.float32, float]:
    """Replace a row by exp(row + offsets - their peak). Returns the peak and the row's sum."""
    peaks = splat(MASKED)
    for at in range(0, size, WIDTH):
        store(row + at, load(row + at) + load(offsets + at))
        peaks = at_least(load(row + at), peaks)
    peak = greatest(peaks)
    sums = splat(0.0)
    for at in range(0, size, WIDTH):
        store(row + at, exp(load(row + at) - peak))
        sums = sums + load(row + at)
    return peak, np.float64(total(sums))
