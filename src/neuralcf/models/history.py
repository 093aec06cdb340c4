"""NCF with a neighbour-based input: a user is represented by the history itself."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from neuralcf.arrays import Floats, Weights
from neuralcf.checks import refuse
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.history.network import HistoryScorer
from neuralcf.engines.cpu.history.trainer import HistoryTrainer, examples_of
from neuralcf.engines.history import HistoryNetwork
from neuralcf.engines.scorer import Scorer
from neuralcf.memory_limit import require_memory
from neuralcf.models.iterative import IterativeModel
from neuralcf.training.delta import Delta
from neuralcf.training.loop import Epoch, Training
from neuralcf.training.run import Run
from neuralcf.training.validation import Validation

_BYTES_A_WEIGHT = 28
_LANE_EXAMPLES = 64
_UPDATE_PASSES, _UPDATE_RATE = 2, 0.25


class History(IterativeModel):
    """Predicts the next item from running sums of the embeddings of those before it.

    Without times, a random part of each history predicts the rest of it.
    """

    uses_time = True

    factors: int = 64
    negatives: int | None = None
    batch_size: int | None = None
    examples: int = 200  # So that a few busy users do not make up most of an epoch.
    learning_rate: float = 0.008
    dropout: float = 0.2
    averaging: float = 0.6
    epochs: int = 30
    patience: int | None = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.factors % 16:
            refuse("factors", self.factors, "a multiple of 16 for History")

    def settle(
        self, events: Interactions, validation: Validation | None, run: Run
    ) -> dict[str, Any]:
        """Without times an example is a whole user, so there are fewer, each worth more."""
        negatives, batch_size, steps = (256, 2048, 24) if events.has_order else (1024, 256, 8)
        examples = int(examples_of(events.timeline, events.has_order, self.examples).sum())
        return {
            "negatives": self.negatives or negatives,
            "batch_size": self.batch_size or min(batch_size, 4 + examples // steps),
        }

    def start(self, events: Interactions, run: Run) -> Training:
        assert self.negatives and self.batch_size, "`settle` fills these in"
        network, random = HistoryNetwork(self.factors, events.has_order), self.generator("History")
        count = sum(map(math.prod, network.shapes(events.n_items).values()))
        require_memory(count * _BYTES_A_WEIGHT, repr(self), "use fewer factors")
        names = "negatives", "batch_size", "examples", "learning_rate", "dropout"
        settings = {name: getattr(self, name) for name in names}
        if run.device is None:
            lanes = max(1, min(run.threads, self.batch_size // _LANE_EXAMPLES))
            trainer = HistoryTrainer(network, events.n_items, lanes=lanes, **settings)
        else:
            from neuralcf.engines.triton.history import DeviceHistoryTrainer

            trainer = DeviceHistoryTrainer(network, events.n_items, device=run.device, **settings)
        trainer.load(network.initial_weights(events.n_items, random))

        def epoch_on(rows: Interactions) -> Epoch:
            return partial(trainer.epoch, rows.timeline, random)

        return Training(trainer, epoch_on, random, averaging=self.averaging)

    def relearn(self, weights: Weights, change: Delta, run: Run) -> Weights:
        gentler = self.but(learning_rate=self.learning_rate * _UPDATE_RATE)
        return IterativeModel.relearn(gentler, weights, change, run)

    def lessons(self, change: Delta, random: np.random.Generator) -> Iterator[Interactions]:
        passes = _UPDATE_PASSES + round(self.epochs * change.share)
        return (change.among_old_users(random) for _ in range(passes))

    def shapes(self, known: TrainingData) -> dict[str, tuple[int, ...]]:
        return self._network(known).shapes(known.n_items)

    def make_scorer(self, weights: Weights, known: TrainingData) -> Scorer:
        return HistoryScorer(self._network(known), weights, known.histories.timeline)

    def has_telling_vectors(self, known: TrainingData) -> bool:
        return True

    def vectors(self, weights: Weights, known: TrainingData, side: str) -> Floats:
        if side == "item":
            return weights["output_embeddings"]
        scorer = HistoryScorer(self._network(known), weights, known.histories.timeline)
        return scorer.user_rows(np.arange(known.n_users, dtype=np.int32))

    def _network(self, known: TrainingData) -> HistoryNetwork:
        return HistoryNetwork(self.factors, ordered=known.times is not None)
