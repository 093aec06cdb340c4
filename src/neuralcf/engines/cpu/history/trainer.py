"""Training the history network on the CPU. Workers split a batch, and sum their gradients."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Array, Codes, Floats, Weights, bincount
from neuralcf.engines.cpu.history.examples import (
    Examples,
    draw_negatives,
    examples_of,
    next_item_examples,
    random_split_examples,
    shuffled,
    some_examples,
)
from neuralcf.engines.cpu.history.layers import BLOCK, Activations, Layers
from neuralcf.engines.cpu.history.step import Batch, Worker, find_gradients
from neuralcf.engines.cpu.history.updates import update_shard
from neuralcf.engines.cpu.network.tower import MASK_OFFSETS
from neuralcf.engines.cpu.sampling import new_key
from neuralcf.engines.cpu.simd.memory import aligned, padded, row_stride
from neuralcf.engines.cpu.simd.vector import WIDTH
from neuralcf.engines.cpu.threads import at_once, spans, weighted_spans
from neuralcf.engines.history import HistoryNetwork
from neuralcf.engines.trainer import ViewTrainer
from neuralcf.timeline import Timeline

# Negatives are drawn by popularity to this power, as in word2vec: popular items are the harder
# ones.
_POPULARITY_POWER = 0.75
# Without times a user gives one example a pass, so a small log would take few steps. Its epoch
# repeats the users until it has about this many steps, up to `_MAX_PASSES` times.
_STEPS_PER_EPOCH = 80
_MAX_PASSES = 4
_STEPS_PER_CUT = 32  # Cutting the examples of several steps at once shares its cost.


class EpochPlan(NamedTuple):
    """What an epoch's batches are made from."""

    timeline: Timeline
    sizes: Array
    """The number of examples that each user gives."""
    jobs: list[Codes]
    """The users of each step, in turn."""
    cumulative: Array
    """The running total of the items' chances to be a negative."""
    masks: Floats
    """A pool of dropout's factors, which each batch reads from a random offset."""


class HistoryTrainer(ViewTrainer):
    """Trains the history network by sampled softmax and Adam.

    `examples` is the most that one user gives in a pass.
    """

    def __init__(
        self,
        network: HistoryNetwork,
        n_items: int,
        *,
        negatives: int,
        batch_size: int,
        learning_rate: float,
        dropout: float,
        workers: int,
        examples: int,
    ) -> None:
        self.examples = examples
        self.ordered = network.ordered
        self.shared = network.shared
        self.factors = network.factors
        self.decays = np.array(network.decays, np.float32)
        self.negatives = negatives
        self.batch_size = batch_size
        self.dropout = dropout
        self.learning_rate = learning_rate
        self.workers = workers
        self.steps, self.epochs = np.zeros((2, 1), np.int64)
        # A row has an item's two embeddings, and then Adam's two moments of each.
        self.table = aligned(n_items, 3 * 2 * self.factors)
        shapes = network.layer_shapes
        ends = list(accumulate(map(math.prod, shapes.values()), initial=0))
        self.flat = aligned(3, ends[-1])
        self.flat_gradients = aligned(workers, ends[-1])
        self.layers = {
            name: self.flat[0, first:end].reshape(shape)
            for (name, shape), (first, end) in zip(shapes.items(), pairwise(ends), strict=True)
        }
        # Room for every item, of which the system provides only the pages that get used.
        self.rows, self.row_gradients = aligned(2, workers, n_items + WIDTH, 2 * self.factors)
        self.slot_of, self.used = np.zeros((2, workers, n_items), np.int32)
        self.counts = np.zeros(workers, np.int64)
        self._layers = self._as_layers(self.flat[0])

    def _as_layers(self, flat: Floats) -> Layers:
        """Return views of a flat array, in which each layer's bias follows its matrix."""
        shapes = [self.layers[f"{name}_weight"].shape for name in Layers._fields]
        ends = list(accumulate((depth + 1) * width for depth, width in shapes))
        pieces = zip(np.split(flat, ends[:-1]), shapes, strict=True)
        return Layers._make(piece.reshape(-1, width) for piece, (_, width) in pieces)

    @cached_property
    def _memory(self) -> list[Worker]:
        stride = row_stride(padded(min(self.negatives, len(self.table)), WIDTH))
        return [
            Worker(
                slot_of=self.slot_of[worker],
                used=self.used[worker],
                rows=self.rows[worker],
                row_gradients=self.row_gradients[worker],
                layer_gradients=self._as_layers(self.flat_gradients[worker]),
                transposed=self._as_layers(aligned(self.flat.shape[1])),
                values=Activations.of(self._layers),
                deltas=Activations.of(self._layers),
                running=aligned(len(self.decays), self.factors),
                negatives=aligned(self.factors, stride),
                scores=aligned(BLOCK + 1, stride),
            )
            for worker in range(self.workers)
        ]

    def views(self) -> Weights:
        inputs, outputs = np.hsplit(self.table[:, : 2 * self.factors], 2)
        return {"input_embeddings": inputs, "output_embeddings": outputs, **self.layers}

    def state(self) -> list[Array]:
        return [self.table, self.flat, self.steps, self.epochs]

    def epoch(
        self, timeline: Timeline, random: np.random.Generator, advance: Callable[[float], None]
    ) -> float:
        """Train for a pass over the users, or without times for several. Returns the mean loss."""
        sizes = examples_of(timeline, self.ordered, self.examples)
        if not sizes.any():
            return 0.0
        steps = math.ceil(sizes.sum() / self.batch_size)
        passes = 1 if self.ordered else min(math.ceil(_STEPS_PER_EPOCH / steps), _MAX_PASSES)
        users = np.concatenate([random.permutation(np.flatnonzero(sizes)) for _ in range(passes)])
        jobs = [users[span] for span in weighted_spans(sizes[users], self.batch_size)]
        counts = bincount(timeline.lists.indices, len(self.table))
        cumulative = np.cumsum((counts + 1.0) ** _POPULARITY_POWER)
        width = len(self.decays) * self.factors
        pool_size = max(sizes[job].sum() for job in jobs) * width + MASK_OFFSETS
        is_kept = random.random(pool_size, np.float32) >= self.dropout
        plan = EpochPlan(timeline, sizes, jobs, cumulative, is_kept / np.float32(1 - self.dropout))
        return float(self.take_steps(plan, random, advance) / sizes[users].sum())

    def cut(
        self, plan: EpochPlan, users: Codes, random: np.random.Generator
    ) -> tuple[CSR, Examples]:
        """Return some users' sequences, and their examples."""
        sequences = shuffled(plan.timeline.take(users), random)
        cut = next_item_examples if self.ordered else random_split_examples
        return sequences, cut(sequences, plan.sizes[users], random)

    def take_steps(
        self, plan: EpochPlan, random: np.random.Generator, advance: Callable[[float], None]
    ) -> float:
        """Train on a plan's jobs. Returns the sum of the examples' losses."""
        width = len(self.decays) * self.factors
        losses = np.zeros(self.workers)
        randoms = [np.random.default_rng(new_key(random)) for _ in range(self.workers)]

        def work(sequences: CSR, examples: Examples, step: slice, worker: int) -> None:
            size = step.stop - step.start
            first, end = (step.start + size * n // self.workers for n in (worker, worker + 1))
            own = randoms[worker]
            mask = plan.masks[own.integers(MASK_OFFSETS) :][: (end - first) * width]
            negatives = draw_negatives(plan.cumulative, self.negatives, own)
            part = some_examples(sequences, examples, first, end)
            losses[worker] += self.find_gradients(
                worker, Batch(*part, *negatives, mask.reshape(-1, width))
            )

        for chunk in spans(len(plan.jobs), _STEPS_PER_CUT):
            jobs = plan.jobs[chunk]
            sequences, examples = self.cut(plan, np.concatenate(jobs), random)
            bounds = examples.starts[np.cumsum([0, *map(len, jobs)])].tolist()
            for ends in pairwise(bounds):
                at_once(partial(work, sequences, examples, slice(*ends)), range(self.workers))
                self.update()
                advance(1 / len(plan.jobs))
        return float(losses.sum())

    def find_gradients(self, worker: int, batch: Batch) -> float:
        """Compute a batch's gradients into this worker's arrays. Returns the sum of its losses."""
        slots = np.concatenate([batch.negatives, batch.sequences.indices])
        scratch = self._memory[worker], slots, np.empty_like(batch.mask)
        loss, self.counts[worker] = find_gradients(
            self.table, self._layers, self.decays, batch, *scratch
        )
        return loss

    def update(self) -> None:
        """Take an Adam step by the sum of the workers' gradients."""
        self.steps += 1
        rows = self.table, self.slot_of, self.used, self.counts, self.row_gradients
        rule = self.shared, float(self.learning_rate), int(self.steps[0])
        at_once(
            lambda shard: update_shard(*rows, self.flat, self.flat_gradients, shard, *rule),
            range(self.workers),
        )
