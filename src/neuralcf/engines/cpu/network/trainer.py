"""Trains a network of the NCF family, an epoch at a time."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from neuralcf.arrays import CSR, Array, Codes, Floats, Weights
from neuralcf.engines.cpu.network.layout import EmbeddingLayout, Place
from neuralcf.engines.cpu.network.optimizers import MOMENTS
from neuralcf.engines.cpu.network.step import Objective, Scratch, Table
from neuralcf.engines.cpu.network.workers import Learner, Round, run_steps
from neuralcf.engines.cpu.sampling import SAMPLE, Pass, new_key, sample_pass
from neuralcf.engines.cpu.simd.memory import LINE, aligned, padded
from neuralcf.engines.cpu.threads import in_parallel, spans
from neuralcf.engines.network import OPTIMIZERS, OUTPUTS, Network, Recipe
from neuralcf.engines.trainer import Trainer

_BLOCK = 144
_ROWS_A_CROWD = 1_000_000
# With less than this for each lane, a step's exchange or a round's start costs more than it saves.
_LANE_ROWS, _LANE_POSITIVES, _LANE_ITEMS = 64, 5_000, 50
# Work is counted in weights touched. This much takes about 0.2 s, so Ctrl-C is soon answered.
_WORK_A_CALL = 2_000_000_000
_SPINS = 30_000
# Processors fetch many strides past what they read, and would take lines from the lane that owns
# them. So each lane's memory is set apart by a wide gap, and its items lie in runs.
_GAP, _LONGEST_RUN = 32_768 + LINE, 64


def workers_for(threads: int, batch_size: int, positives: int, n_items: int) -> int:
    limits = batch_size // _LANE_ROWS, positives // _LANE_POSITIVES, n_items // _LANE_ITEMS
    return max(1, min(threads, 64, *limits))


class NetworkTrainer(Trainer):
    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        n_users: int,
        n_items: int,
        lanes: int,
        random: np.random.Generator,
    ) -> None:
        self.recipe, self.lanes, self.steps = recipe, lanes, np.zeros(1, np.int64)
        self.pairwise = recipe.loss == "bpr"
        self.passes = recipe.negatives + (not self.pairwise)
        self.batch = max(1, recipe.batch_size // (1 + self.pairwise))
        self.embeddings = layout = EmbeddingLayout(network)
        self.tower_layout = layout.tower_layout(recipe, random)
        tower, copies = self.tower_layout.tower, 1 + MOMENTS[recipe.optimizer]
        rows = aligned(n_users + n_items, padded(layout.width * copies + 1, LINE))
        widths = layout.width, layout.product, layout.half, layout.tower_at
        self.learner = Learner(
            table=Table(rows, n_users, *widths, *layout.column_rules(recipe)),
            tower=tower,
            objective=Objective(
                OUTPUTS.index(recipe.output),
                recipe.loss == "squared",
                self.pairwise,
                1 / self.batch,
            ),
            scratch=self._scratch(tower.stride, min(2 * recipe.batch_size + 4, len(rows)) + 1),
            tower_states=self._each_lane(copies * tower.size),
            transposed=self._each_lane(self.tower_layout.transposed_size),
            own_gradients=self._each_lane(tower.size),
            gradients=aligned(2, lanes, tower.size + _GAP),
            optimizer=OPTIMIZERS.index(recipe.optimizer),
            learning_rate=float(recipe.learning_rate),
            dense_updates=recipe.dense_updates,
        )
        self.users, self.items = rows[:n_users], rows[n_users:]
        layout.write_constants(self.users, self.items, self.learner.tower_states)

    def _each_lane(self, size: int, dtype: type = np.float32) -> Array:
        return aligned(self.lanes, padded(size, LINE) + _GAP, dtype=dtype)

    def _scratch(self, stride: int, slots: int) -> Scratch:
        each_lane = self._each_lane
        return Scratch(
            block=_BLOCK,
            values=each_lane(_BLOCK * stride),
            deltas=each_lane(_BLOCK * stride),
            scores=each_lane(_BLOCK),
            margins=each_lane(_BLOCK),
            confidences=each_lane(_BLOCK),
            members=each_lane(2 * _BLOCK, np.int32),
            slots=each_lane(slots * self.embeddings.width),
            slot_rows=each_lane(slots, np.int32),
            slot_uses=each_lane(slots),
        )

    def _places(self) -> Iterator[Place]:
        yield from self.embeddings.places(self.users, self.items)
        yield from self.tower_layout.places(self.learner.tower_states[0])

    def weights(self) -> Weights:
        return {name: array[index].copy() for name, array, index in self._places()}

    def load(self, weights: Weights) -> None:
        for name, array, index in self._places():
            array[index] = weights[name]
        self.learner.tower_states[1:] = self.learner.tower_states[0]

    def state(self) -> list[Array]:
        return [self.learner.table.rows, self.learner.tower_states, self.steps]

    def epoch(
        self,
        seen: CSR,
        confidences: Floats,
        random: np.random.Generator,
        advance: Callable[[float], None],
    ) -> float:
        """Train on each positive and on fresh negatives. Returns the mean loss of a sample."""
        loss, count, expected = 0.0, 0, self.passes * len(seen.indices)
        for plan in self.rounds(seen, confidences, random):
            count += plan.sizes.sum()
            loss += self.train(plan, lambda rows: advance(rows / expected))
        return float(loss * self.batch / max(1, count))

    def rounds(
        self, seen: CSR, confidences: Floats, random: np.random.Generator
    ) -> Iterator[Round]:
        lanes, positives = np.arange(self.lanes), len(seen.indices)
        bounds = np.searchsorted(seen.indptr, np.linspace(0, positives, self.lanes + 1))
        bounds[-1] = seen.size
        starts, ends = np.zeros((2, self.lanes, self.lanes + _GAP), np.int64)[..., : self.lanes]
        epoch_key, draws, samples = new_key(random), np.empty(0, np.int32), np.empty(0, SAMPLE)
        owners = np.full((self.lanes, len(self.items) + _GAP), -1, np.int32)
        for number, crowds, places in self._crowds(seen, bounds, random):
            if places[-1] > len(samples):
                draws, samples = np.empty(places[-1], np.int32), np.zeros(places[-1], SAMPLE)
            groups = self._item_groups(random)
            keys = epoch_key, new_key(random), new_key(random)
            plan = Pass(
                number, self.passes, self.pairwise, self.recipe.unseen_negatives, *keys, groups
            )
            own = zip(crowds, places[:-1], owners, starts, ends, strict=True)
            jobs = [(plan, seen, confidences, draws, samples, *lane) for lane in own]
            in_parallel(lambda job: sample_pass(*job), jobs, self.lanes)
            for turn in range(self.lanes):
                cells = lanes, (lanes + turn) % self.lanes
                sizes = ends[cells] - starts[cells]
                yield Round(
                    *(samples, starts[cells], sizes, self.batch, bounds, groups, turn),
                    steps_before=int(self.steps[0]),
                    key=new_key(random) // 2,
                )

    def _crowds(
        self, seen: CSR, bounds: Array, random: np.random.Generator
    ) -> Iterator[tuple[int, list[Codes], Array]]:
        """A pass's number, each lane's users, and where their rows begin and end.

        A large log's pass takes a random crowd of users at a time, whose rows stay in the cache.
        """
        lengths, count = seen.lengths, max(1, round(len(seen.indices) / _ROWS_A_CROWD))
        ranges = [np.arange(*ends, dtype=np.int32) for ends in pairwise(bounds)]
        for number in range(self.passes):
            orders = [random.permutation(users) for users in ranges] if count > 1 else ranges
            for part in range(count):
                crowds = [np.sort(users[part::count]) for users in orders]
                yield number, crowds, np.cumsum([0, *(lengths[one].sum() for one in crowds)])

    def _item_groups(self, random: np.random.Generator) -> Array:
        """Deal the items out at random, in short runs."""
        n_items = len(self.items)
        run = min(1 + n_items // (_LANE_ITEMS * self.lanes), _LONGEST_RUN)
        radix_partition = (random.permutation(n_items // run + 2) % self.lanes).astype(np.uint8)
        return np.repeat(radix_partition, run)[random.integers(run) :][:n_items]

    def train(self, plan: Round, advance: Callable[[int], None]) -> float:
        """Take all the steps of a round. Returns the sum of their losses."""
        table, tower = self.learner.table, self.learner.tower
        count = int(plan.sizes.sum())
        rows = min(count, self.recipe.batch_size)
        updated = len(table.rows) if self.recipe.dense_updates else 2 * rows
        work = (rows * tower.size + 20 * (updated * table.width + tower.size)) // self.lanes
        loss = 0.0
        for steps in spans(-(-count // self.batch), _WORK_A_CALL // work):
            loss += run_steps(self.learner, plan, steps, _SPINS + work // 100)
            self.steps += steps.stop - steps.start
            advance(min(count, steps.stop * self.batch) - steps.start * self.batch)
        return loss
