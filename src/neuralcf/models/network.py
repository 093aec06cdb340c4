"""What MF, GMF, MLP and NeuMF have in common: embeddings of ids, trained on sampled negatives."""

import math
from abc import abstractmethod
from functools import partial
from typing import Any

from neuralcf.arrays import Weights
from neuralcf.data.interactions import Interactions
from neuralcf.engines.cpu.scoring import network_scorer
from neuralcf.engines.cpu.trainer import NetworkTrainer, lanes_for
from neuralcf.engines.network import Network, Recipe
from neuralcf.engines.scorer import Scorer
from neuralcf.errors import SettingError
from neuralcf.memory_limit import require_memory
from neuralcf.models.file_format import require, require_floats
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

    def make_scorer(self, weights: Weights, known: Known) -> Scorer:
        return network_scorer(self.network, weights)

    def check_weights(self, weights: Weights, known: Known) -> None:
        shapes = self.network.shapes(known.n_users, known.n_items)
        require(weights.keys() == shapes.keys(), "the list of weights")
        require_floats(weights, shapes.items())
