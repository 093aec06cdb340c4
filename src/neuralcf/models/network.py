"""What MF, GMF, MLP and NeuMF have in common: embeddings of ids, trained on sampled negatives."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from neuralcf.arrays import Floats, Weights
from neuralcf.data.interactions import Interactions
from neuralcf.engines.cpu.fold_in import FoldIn
from neuralcf.engines.cpu.scoring import network_scorer
from neuralcf.engines.cpu.trainer import NetworkTrainer, lanes_for
from neuralcf.engines.network import Network, Recipe
from neuralcf.engines.scorer import Scorer
from neuralcf.errors import SettingError
from neuralcf.memory_limit import require_memory
from neuralcf.models.change import Change
from neuralcf.models.iterative import IterativeModel
from neuralcf.models.learned import Known
from neuralcf.training.loop import Epoch, Training
from neuralcf.training.run import Run
from neuralcf.training.validation import Validation

# A weight has two moments, a gradient, the best epoch's copy and a copy being validated.
_BYTES_A_WEIGHT = 24
_RATES = {"adam": 0.001, "rmsprop": 0.001, "adagrad": 0.1}
_FEW_STEPS, _MOST_BOOST = 400, 20
_WARM_UP_STEPS = 2000
_UPDATE_PASSES, _OLD_FOR_NEW = 12, 4


class NetworkModel(IterativeModel):
    uses_weights = True

    negatives: int = 4
    unseen_negatives: bool = True
    batch_size: int = 256
    loss: str = "log"
    output: str = "logistic"
    optimizer: str | None = None
    learning_rate: float | None = None
    l2: float = 0.0
    item_l2: float | None = None
    spread: float = 0.01
    averaging: float = 0.6
    dense_updates: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output == "identity" and self.loss != "squared":
            raise SettingError('output "identity" is no probability: use it with loss "squared"')

    @property
    @abstractmethod
    def network(self) -> Network: ...

    @property
    def recipe(self) -> Recipe:
        assert self.optimizer and self.learning_rate, "`settle` fills these in"
        item_l2 = self.l2 if self.item_l2 is None else self.item_l2
        return Recipe(
            loss=self.loss,
            output=self.output,
            negatives=self.negatives,
            unseen_negatives=self.unseen_negatives,
            batch_size=self.batch_size,
            optimizer=self.optimizer,
            learning_rate=self.learning_rate,
            user_l2=(self.l2, self.l2),
            item_l2=(item_l2, item_l2),
            dense_updates=self.dense_updates,
        )

    def settle(
        self, events: Interactions, validation: Validation | None, run: Run
    ) -> dict[str, Any]:
        """A small log has few steps in an epoch, so each is made larger."""
        optimizer = self.optimizer or "adam"
        boost = min(max(1, math.sqrt(_FEW_STEPS / self._steps(events))), _MOST_BOOST)
        rate = self._sgd_rate() if optimizer == "sgd" else _RATES[optimizer] * boost
        return {"optimizer": optimizer, "learning_rate": self.learning_rate or float(f"{rate:.2g}")}

    def _sgd_rate(self) -> float:
        """The loss is a batch's mean, so this is 0.002 for each row."""
        return min(0.002 * self.batch_size, 1)

    def _steps(self, events: Interactions) -> float:
        return len(events.seen.codes) * (1 + self.negatives) / self.batch_size

    def start(self, events: Interactions, run: Run) -> Training:
        sizes = events.n_users, events.n_items
        count = sum(map(math.prod, self.network.shapes(*sizes).values()))
        require_memory(count * _BYTES_A_WEIGHT, repr(self), "use fewer factors or narrower layers")
        random, recipe = self.generator(type(self).__name__), self.recipe
        lanes = lanes_for(run.threads, self.batch_size, len(events.seen.codes), events.n_items)
        trainer = NetworkTrainer(self.network, recipe, *sizes, lanes, random)
        trainer.load(self.network.initial_weights(*sizes, self.spread, random))

        def epoch_on(rows: Interactions) -> Epoch:
            return partial(trainer.epoch, rows.seen, rows.seen_weights, random)

        # At first a network learns only popularity, and its validation figure stands still.
        warm_up = round(_WARM_UP_STEPS / self._steps(events))
        return Training(trainer, epoch_on, random, warm_up, self.averaging)

    def relearn(self, weights: Weights, change: Change, run: Run) -> Weights:
        """By Adam: other rules' steps suit a long run, or a history of gradients that is gone."""
        model = self if self.optimizer == "adam" else self.but(optimizer=None, learning_rate=None)
        model = model.but(**model.settle(change.events, None, run))
        return IterativeModel.relearn(model, weights, change, run)

    def lessons(self, change: Change, random: np.random.Generator) -> Iterator[Interactions]:
        return (change.among_old_pairs(_OLD_FOR_NEW, random) for _ in range(_UPDATE_PASSES))

    def shapes(self, known: Known) -> dict[str, tuple[int, ...]]:
        return self.network.shapes(known.n_users, known.n_items)

    def make_scorer(self, weights: Weights, known: Known) -> Scorer:
        return network_scorer(self.network, weights).but(fold_in=FoldIn(known.seen))

    def vectors(self, weights: Weights, known: Known, side: str) -> Floats:
        tables = (weights.get(f"{side}_{kind}") for kind in ("factors", "embeddings"))
        return np.hstack([table for table in tables if table is not None])
