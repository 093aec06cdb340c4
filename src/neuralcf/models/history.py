"""NCF with a neighbour-based input: a user is represented by the history itself."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

import numpy as np

from neuralcf.arrays import Floats, Weights
from neuralcf.checks import fraction, refuse, whole
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.history.examples import examples_of
from neuralcf.engines.cpu.history.scorer import HistoryScorer
from neuralcf.engines.cpu.history.trainer import HistoryTrainer
from neuralcf.engines.history import HistoryNetwork
from neuralcf.engines.scorer import Scorer
from neuralcf.engines.triton.sizes import WIDEST
from neuralcf.memory_limit import require_memory
from neuralcf.models.accessors import settings_text
from neuralcf.models.base import Model
from neuralcf.models.common_settings import (
    Averaging,
    BatchSize,
    Dropout,
    Epochs,
    Factors,
    LearningRate,
    Negatives,
    Patience,
)
from neuralcf.models.settings import Setting
from neuralcf.timeline import Timeline
from neuralcf.training import staleness
from neuralcf.training.algorithm import Algorithm, FitResult, Shapes
from neuralcf.training.delta import Delta
from neuralcf.training.epochs import (
    fit_by_epochs,
    update_by_replay,
)
from neuralcf.training.loop import Epoch, Training
from neuralcf.training.replay import among_old_users, due_histories
from neuralcf.training.run import Run
from neuralcf.training.validation import Validation

_BYTES_PER_WEIGHT = 28
_LEAST_RATE, _RESTART_RATE = 0.02, 0.4  # As shares of `learning_rate`.
_WORKER_EXAMPLES = 64
_UPDATE_PASSES, _UPDATE_RATE = 2, 0.25
_UPDATE_CONTEXT = 4  # The old rows from which a large log's new ones are predicted, at least.


class History(Model):
    """Predicts the next item from running sums of the embeddings of those before it.

    Without times, a random part of each history predicts the rest of it.
    """

    factors: Factors = 64
    shared: Annotated[
        bool, Setting("One embedding for an item as input and as output. It suits sparse logs.")
    ] = False
    negatives: Negatives | None = None
    batch_size: BatchSize | None = None
    examples: Annotated[
        int, Setting("The most examples that an epoch takes from one history.", whole(1))
    ] = 200  # So that a few busy users do not make up most of an epoch.
    learning_rate: LearningRate = 0.008
    annealing: Annotated[
        float, Setting("The last share of the epochs, over which the rate falls to zero.", fraction)
    ] = 0.0
    dropout: Dropout = 0.2
    averaging: Averaging = 0.6
    epochs: Epochs = 30
    patience: Patience | None = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.factors % 16:
            refuse("factors", self.factors, "a multiple of 16 for History")

    def _algorithm(self) -> "HistoryAlgorithm":
        return HistoryAlgorithm(self)


def annealed(epoch: int, done: float, epochs: int, share: float) -> float:
    """Return the learning rate's scale when a fraction of an epoch, numbered from 0, is done.

    It falls in a line over the last `share` of the epochs. Any further epoch, such as one that
    takes in held-out rows, starts again from a lower rate.
    """
    if epoch >= epochs:
        return max(_LEAST_RATE, _RESTART_RATE * (1 - done))
    return float(np.clip((1 - (epoch + done) / epochs) / share, _LEAST_RATE, 1))


class HistoryAlgorithm(Algorithm[History]):
    """Trains on examples cut from histories, with the compiled engine or on a GPU."""

    uses_time = True
    is_iterative = True

    def fit(self, events: Interactions, run: Run) -> FitResult:
        return fit_by_epochs(self, events, run)

    def resolve(
        self, events: Interactions, validation: Validation | None, run: Run
    ) -> dict[str, Any]:
        """Choose the open settings. Without times there are fewer examples: one a user."""
        negatives, batch_size, steps = (256, 2048, 24) if events.has_order else (1024, 256, 8)
        examples = int(examples_of(events.timeline, events.has_order, self.settings.examples).sum())
        return {
            "negatives": self.settings.negatives or negatives,
            "batch_size": self.settings.batch_size or min(batch_size, 4 + examples // steps),
        }

    def start(self, events: Interactions, run: Run) -> Training:
        assert self.settings.negatives and self.settings.batch_size, "`resolve` fills these in"
        network, random = (
            HistoryNetwork(self.settings.factors, events.has_order, self.settings.shared),
            self.generator("History"),
        )
        count = sum(map(math.prod, network.shapes(events.n_items).values()))
        require_memory(count * _BYTES_PER_WEIGHT, settings_text(self.settings), "use fewer factors")
        names = "negatives", "batch_size", "examples", "learning_rate", "dropout"
        settings = {name: getattr(self.settings, name) for name in names}
        if run.device is None or network.factors > WIDEST:
            workers = max(1, min(run.threads, self.settings.batch_size // _WORKER_EXAMPLES))
            trainer = HistoryTrainer(network, events.n_items, workers=workers, **settings)
        else:
            from neuralcf.engines.triton.history import DeviceHistoryTrainer

            trainer = DeviceHistoryTrainer(network, events.n_items, device=run.device, **settings)
        trainer.load(network.initial_weights(events.n_items, random))

        def epoch_on(rows: Interactions) -> Epoch:
            if not self.settings.annealing:
                return partial(trainer.epoch, rows.timeline, random)
            return partial(self._annealed_epoch, trainer, rows.timeline, random)

        return Training(trainer, epoch_on, random, averaging=self.settings.averaging)

    def _annealed_epoch(
        self,
        trainer: HistoryTrainer,
        timeline: Timeline,
        random: np.random.Generator,
        advance: Callable[[float], None],
    ) -> float:
        """Train for an epoch at the rates that `annealed` gives, and count it in the trainer."""
        done = 0.0

        def follow(share: float) -> None:
            nonlocal done
            done += share
            scale = annealed(trainer.epochs[0], done, self.settings.epochs, self.settings.annealing)
            trainer.learning_rate = self.settings.learning_rate * scale
            advance(share)

        follow(0)
        loss = trainer.epoch(timeline, random, follow)
        trainer.epochs += 1
        return loss

    def update(self, weights: Weights, delta: Delta, run: Run) -> Weights:
        gentler = self.with_settings(
            learning_rate=self.settings.learning_rate * _UPDATE_RATE, annealing=0
        )
        if staleness.is_partial(delta):
            rows = due_histories(delta, _UPDATE_CONTEXT)
            training = gentler.start(rows, run)
            return update_by_replay(self, training, weights, delta, lambda _: [rows], run)
        passes = _UPDATE_PASSES + round(self.settings.epochs * delta.share)

        def replay(random: np.random.Generator) -> Iterator[Interactions]:
            return (among_old_users(delta, random) for _ in range(passes))

        training = gentler.start(delta.events, run)
        return update_by_replay(self, training, weights, delta, replay, run)

    def shapes(self, data: TrainingData) -> Shapes:
        return self._network(data).shapes(data.n_items)

    def scorer(self, weights: Weights, data: TrainingData) -> Scorer:
        return HistoryScorer(self._network(data), weights, data.histories.timeline)

    def embeddings_show_similarity(self, data: TrainingData) -> bool:
        return True

    def embeddings(self, weights: Weights, data: TrainingData, side: str) -> Floats:
        if side == "item":
            return weights["output_embeddings"]
        scorer = HistoryScorer(self._network(data), weights, data.histories.timeline)
        return scorer.user_rows(np.arange(data.n_users, dtype=np.int32))

    def _network(self, data: TrainingData) -> HistoryNetwork:
        return HistoryNetwork(self.settings.factors, ordered=data.times is not None)
