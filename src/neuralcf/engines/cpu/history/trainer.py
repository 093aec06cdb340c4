"""Trains the history network. Threads share out a batch, and their gradients are summed."""

import math
from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Array, Codes, Floats, Weights, bincount
from neuralcf.engines.cpu.history import kernels
from neuralcf.engines.cpu.history.kernels import MASKED, Examples
from neuralcf.engines.cpu.history.network import backward, forward
from neuralcf.engines.cpu.network.tower import MASK_OFFSETS
from neuralcf.engines.cpu.simd.memory import aligned, padded
from neuralcf.engines.cpu.simd.vector import WIDTH
from neuralcf.engines.cpu.threads import blas_threads, pool_of, weighed_spans
from neuralcf.engines.history import HistoryNetwork
from neuralcf.engines.trainer import ViewTrainer
from neuralcf.timeline import Timeline

_KNOWN_SHARE = 0.7
_POPULARITY_POWER = 0.75
_STEPS_AN_EPOCH, _MOST_PASSES = 80, 4


class Batch(NamedTuple):
    sequences: CSR
    examples: Examples
    negatives: Codes
    corrections: Floats
    """The log of how many items of the catalogue each negative stands for."""
    mask: Floats
    """Dropout's factors for the running sums."""


def examples_of(timeline: Timeline, ordered: bool, most: int) -> Array:
    """How many examples each user gives in a pass."""
    return np.clip(timeline.lists.lengths - 1, 0, most if ordered else 1)


class HistoryTrainer(ViewTrainer):
    def __init__(
        self,
        network: HistoryNetwork,
        n_items: int,
        *,
        negatives: int,
        batch_size: int,
        learning_rate: float,
        dropout: float,
        lanes: int,
        examples: int,
    ) -> None:
        self.examples = examples
        self.ordered, self.factors = network.ordered, network.factors
        self.decays = np.array(network.decays, np.float32)
        self.negatives, self.batch_size, self.dropout = negatives, batch_size, dropout
        self.learning_rate, self.lanes, self.steps = learning_rate, lanes, np.zeros(1, np.int64)
        self.table = aligned(n_items, 3 * 2 * self.factors)
        shapes = network.layer_shapes
        ends = list(accumulate(map(math.prod, shapes.values()), initial=0))
        self.flat, self.flat_gradients = aligned(3, ends[-1]), aligned(lanes, ends[-1])
        self.layers, *self.layer_gradients = (
            {
                name: flat[first:end].reshape(shape)
                for (name, shape), (first, end) in zip(shapes.items(), pairwise(ends), strict=True)
            }
            for flat in (self.flat[0], *self.flat_gradients)
        )
        # Room for every item, of which the system provides only the pages that get used.
        self.rows, self.row_gradients = aligned(2, lanes, n_items + WIDTH, 2 * self.factors)
        self.slot_of, self.used = np.zeros((2, lanes, n_items), np.int32)
        self.counts = np.zeros(lanes, np.int64)

    def views(self) -> Weights:
        inputs, outputs = np.hsplit(self.table[:, : 2 * self.factors], 2)
        return {"input_embeddings": inputs, "output_embeddings": outputs, **self.layers}

    def state(self) -> list[Array]:
        return [self.table, self.flat, self.steps]

    def epoch(
        self, timeline: Timeline, random: np.random.Generator, advance: Callable[[float], None]
    ) -> float:
        """A pass over the users, or without times several. Returns the mean loss."""
        sizes = examples_of(timeline, self.ordered, self.examples)
        if not sizes.any():
            return 0.0
        steps = math.ceil(sizes.sum() / self.batch_size)
        passes = 1 if self.ordered else min(math.ceil(_STEPS_AN_EPOCH / steps), _MOST_PASSES)
        users = np.concatenate([random.permutation(np.flatnonzero(sizes)) for _ in range(passes)])
        jobs = [users[span] for span in weighed_spans(sizes[users], self.batch_size // self.lanes)]
        counts = bincount(timeline.lists.indices, len(self.table))
        shares = np.cumsum((counts + 1.0) ** _POPULARITY_POWER)
        width = len(self.decays) * self.factors
        room = max(sizes[job].sum() for job in jobs) * width + MASK_OFFSETS
        masks = (random.random(room, np.float32) >= self.dropout) / np.float32(1 - self.dropout)

        def work(lane: int, who: Codes, seed: int) -> float:
            random = np.random.default_rng(seed)
            sequences = kernels.shuffled(timeline.take(who), random)
            cut = _next_rows if self.ordered else _random_parts
            examples = cut(sequences, sizes[who], random)
            mask = masks[random.integers(MASK_OFFSETS) :][: len(examples.cuts) * width]
            negatives = _negatives(shares, self.negatives, random)
            batch = Batch(sequences, examples, *negatives, mask.reshape(-1, width))
            return self.find_gradients(lane, batch)

        losses: list[float] = []
        with blas_threads(1), pool_of(self.lanes) as pool:
            each: Callable[..., Iterable[float]] = pool.map if self.lanes > 1 else map
            for first in range(0, len(jobs), self.lanes):
                step = jobs[first : first + self.lanes]
                losses += each(
                    work, range(len(step)), step, random.integers(2**63, size=self.lanes)
                )
                self.update(len(step), each)
                advance(len(step) / len(jobs))
        return float(sum(losses) / sizes[users].sum())

    def find_gradients(self, lane: int, batch: Batch) -> float:
        """Of the sum of the batch's losses, which is returned."""
        rows, gradients, width = self.rows[lane], self.row_gradients[lane], self.factors
        slots = np.concatenate([batch.negatives, batch.sequences.indices])
        self.counts[lane] = kernels.gather_rows(
            self.table, slots, self.slot_of[lane], self.used[lane], rows, gradients
        )
        count = padded(len(batch.negatives), WIDTH)
        corrections = np.full(count, MASKED, np.float32)
        corrections[: len(batch.negatives)] = batch.corrections
        cases = CSR(batch.sequences.indptr, slots[len(batch.negatives) :]), batch.examples

        sums, running = np.empty_like(batch.mask), aligned(len(self.decays), width)
        kernels.running_sums(*cases, rows, self.decays, running, sums)
        sums *= batch.mask
        trace = forward(self.layers, sums, np.matmul)
        queries, negatives = trace.queries, rows[:count, width:]
        slopes, deltas = queries @ negatives.T, np.empty_like(queries)
        loss = kernels.softmax_slopes(
            *cases, queries, rows, corrections, corrections.copy(), slopes, deltas, gradients
        )
        gradients[:count, width:] += slopes.T @ queries
        deltas += slopes @ negatives
        deltas = backward(self.layers, trace, deltas, self.layer_gradients[lane])
        deltas *= batch.mask
        kernels.running_sums_backward(*cases, deltas, self.decays, running, gradients)
        return loss

    def update(self, lanes: int, each: Callable[..., Iterable[object]] = map) -> None:
        """A step of Adam along the gradients of the first `lanes` lanes."""
        self.steps += 1
        self.counts[lanes:] = 0
        step = self.learning_rate, int(self.steps[0])
        shared = self.table, self.slot_of, self.used, self.counts, self.row_gradients
        pending = each(lambda part: kernels.update_rows(*shared, part, *step), range(self.lanes))
        kernels.update_flat(self.flat, self.flat_gradients[:lanes].sum(0), *step)
        list(pending)


def _next_rows(sequences: CSR, sizes: Array, random: np.random.Generator) -> Examples:
    """Each row but a user's first is predicted from those before; of many, an even sample."""
    starts, gaps = np.cumsum([0, *sizes]), (sequences.lengths - 1) / sizes
    user = np.repeat(np.arange(len(sizes)), sizes)
    places = np.arange(len(user)) - starts[user] + 0.999 * random.random(len(sizes))[user]
    cuts = sequences.indptr[user] + 1 + (places * gaps[user]).astype(np.int64)
    return Examples(starts, cuts, cuts + 1)


def _random_parts(sequences: CSR, sizes: Array, random: np.random.Generator) -> Examples:
    """Without times, the start of each shuffled sequence predicts the rest."""
    cuts = sequences.indptr[:-1] + 1 + random.binomial(sequences.lengths - 2, _KNOWN_SHARE)
    return Examples(np.arange(len(sizes) + 1), cuts, sequences.indptr[1:])


def _negatives(shares: Array, count: int, random: np.random.Generator) -> tuple[Codes, Floats]:
    """A stratified sample by the cumulative `shares`, weighted to stand for the whole catalogue."""
    if count >= len(shares):
        return np.arange(len(shares), dtype=np.int32), np.zeros(len(shares), np.float32)
    stratum = shares[-1] / count
    drawn = np.searchsorted(shares[:-1], (np.arange(count) + random.random(count)) * stratum)
    items, times = np.unique(drawn, return_counts=True)
    expected = (shares[items] - np.where(items, shares[items - 1], 0)) / stratum
    return items.astype(np.int32), np.log(times / expected).astype(np.float32)
