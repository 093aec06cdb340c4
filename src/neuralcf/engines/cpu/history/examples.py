"""What the history network learns from: examples cut from users' sequences, and negatives."""

import math
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Array, Codes, Floats, Offsets
from neuralcf.engines.cpu.compiling import kernel
from neuralcf.engines.cpu.sampling import new_key, random_below
from neuralcf.engines.cpu.simd.memory import address, choose, integer
from neuralcf.timeline import Timeline

MASKED = -1e30
"""The logit of a masked negative. It is finite, so that differences of logits are never NaN."""
# Without times, about this share of a user's items is the input, and the rest are the targets.
_INPUT_SHARE = 0.7


class Examples(NamedTuple):
    """Training examples, as positions in a batch's sequences.

    Example n reads its user's entries before `cuts[n]`, and predicts those from there to
    `stops[n]`.
    """

    starts: Offsets
    """User u has the examples from `starts[u]` to `starts[u + 1]`, in the order of time."""
    cuts: Offsets
    stops: Offsets


def examples_of(timeline: Timeline, ordered: bool, most: int) -> Array:
    """Return how many examples each user gives in a pass: up to `most`, or without order one."""
    return np.clip(timeline.lists.lengths - 1, 0, most if ordered else 1)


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


def next_item_examples(sequences: CSR, sizes: Array, random: np.random.Generator) -> Examples:
    """Return examples that each predict one item from those before, evenly spaced if capped."""
    starts = np.cumsum([0, *sizes])
    gaps = (sequences.lengths - 1) / sizes
    user = np.repeat(np.arange(len(sizes)), sizes)
    places = np.arange(len(user)) - starts[user] + 0.999 * random.random(len(sizes))[user]
    cuts = sequences.indptr[user] + 1 + (places * gaps[user]).astype(np.int64)
    return Examples(starts, cuts, cuts + 1)


def random_split_examples(sequences: CSR, sizes: Array, random: np.random.Generator) -> Examples:
    """Return an example for each shuffled sequence, in which a prefix predicts the rest."""
    cuts = sequences.indptr[:-1] + 1 + random.binomial(sequences.lengths - 2, _INPUT_SHARE)
    return Examples(np.arange(len(sizes) + 1), cuts, sequences.indptr[1:])


def some_examples(sequences: CSR, examples: Examples, first: int, end: int) -> tuple[CSR, Examples]:
    """Return a run of the examples, with only the sequences that they read."""
    user = examples.starts.searchsorted(first, "right") - 1
    users = slice(user, max(user, examples.starts.searchsorted(end)) + 1)
    indptr = sequences.indptr[users]
    starts = np.minimum(np.maximum(examples.starts[users], first), end) - first
    cuts, stops = (places[first:end] - indptr[0] for places in examples[1:])
    own = CSR(indptr - indptr[0], sequences.indices[indptr[0] : indptr[-1]])
    return own, Examples(starts, cuts, stops)


def draw_negatives(
    cumulative: Array, count: int, random: np.random.Generator
) -> tuple[Codes, Floats]:
    """Draw a stratified sample of items by their `cumulative` weights.

    Returns the items, sorted, and their log corrections, by which they stand for the catalogue.
    """
    if count >= len(cumulative):
        return np.arange(len(cumulative), dtype=np.int32), np.zeros(len(cumulative), np.float32)
    items, corrections = np.empty(count, np.int32), np.empty(count, np.float32)
    distinct = _draw(cumulative, random.random(count), items, corrections)
    return items[:distinct], corrections[:distinct]


@kernel
def _draw(cumulative: Array, uniform: Array, items: Codes, corrections: Floats) -> int:
    """Draw once in each stratum. Returns how many distinct items that gave."""
    stratum = cumulative[-1] / len(uniform)
    distinct = draws = 0
    for number in range(len(uniform)):
        point = (number + uniform[number]) * stratum
        item = integer(0)
        count = len(cumulative)
        while count > 1:  # Without a branch, so that the next search need not wait for this one.
            middle = item + (count >> 1)
            item = choose(address(cumulative)[middle - 1] < point, middle, item)
            count -= count >> 1
        if distinct == 0 or items[distinct - 1] != item:
            items[distinct] = item
            distinct += 1
            draws = 0
        draws += 1
        weight = cumulative[item] - (cumulative[item - 1] if item else 0.0)
        corrections[distinct - 1] = math.log(draws * stratum / weight)
    return distinct
