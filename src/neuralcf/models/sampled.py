"""Models that learn by gradient steps on positives and sampled negatives."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, ClassVar

import numpy as np

from neuralcf.arrays import CSR, Codes, Floats, Weights
from neuralcf.data.features import Features
from neuralcf.data.interactions import Interactions
from neuralcf.engines.cpu.sampling import new_key
from neuralcf.engines.fields import Field
from neuralcf.engines.network import Recipe
from neuralcf.engines.trainer import Trainer
from neuralcf.engines.triton.sizes import default_batch_and_rate
from neuralcf.errors import SettingError
from neuralcf.models.iterative import IterativeModel
from neuralcf.training.confidence import ConfidenceScale
from neuralcf.training.delta import Delta
from neuralcf.training.loop import Epoch, Training
from neuralcf.training.run import Run
from neuralcf.training.validation import Validation

# A weight has two moments, a gradient, the best epoch's copy and a copy being validated.
BYTES_A_WEIGHT = 24
_RATES = {"adam": 0.001, "rmsprop": 0.001, "adagrad": 0.1}
_FEW_STEPS, _MOST_BOOST = 400, 20
_WARM_UP_STEPS, _AUTOGRAD_WARM_UP_STEPS = 2000, 800
_BATCH, _AUTOGRAD_STEPS, _LARGEST_BATCH = 256, 300, 16_384
# The old pairs have been learned to the best epoch already, so an update goes gently.
_UPDATE_PASSES, _PASSES_IF_ALL_NEW, _OLD_FOR_NEW, _UPDATE_RATE = 5, 50, 8, 0.5


class SampledModel(IterativeModel):
    uses_weights = uses_features = trains_in_teams = True
    pace: ClassVar[float] = 1
    """Scales the usual learning rate."""
    is_ours: ClassVar[bool] = True
    """Whether all of the network's code is."""

    negatives: int = 4
    unseen_negatives: bool = True
    batch_size: int | None = None
    loss: str = "log"
    output: str = "logistic"
    optimizer: str | None = None
    learning_rate: float | None = None
    l2: float = 0.0
    item_l2: float | None = None
    spread: float = 0.01
    averaging: float = 0.6
    dense_updates: bool = False
    id_dropout: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output == "identity" and self.loss != "squared":
            raise SettingError('output "identity" is no probability: use it with loss "squared"')

    @property
    def recipe(self) -> Recipe:
        assert self.optimizer and self.learning_rate and self.batch_size, "`settle` fills these in"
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

    def fits_engine(self, events: Interactions, run: Run) -> bool:
        """Whether a fused step can train this. If not, autograd does."""
        return False

    def settle(
        self, events: Interactions, validation: Validation | None, run: Run
    ) -> dict[str, Any]:
        optimizer, rows = self.optimizer or "adam", self._rows(events, run)
        if not self.fits_engine(events, run):
            batch = self.usual_batch(rows)  # Any step costs PyTorch much, so it takes longer ones.
            scale = math.sqrt((self.batch_size or batch) / _BATCH)
        elif run.device:
            batch, rate = default_batch_and_rate(rows // (1 + self.negatives), self.negatives)
            scale = rate / _RATES["adam"] if self.batch_size is None else 1
        else:
            batch, scale = _BATCH, 1
        batch = self.batch_size or batch
        # A small log has few steps in an epoch, so each is made larger.
        boost = min(max(self.pace, math.sqrt(_FEW_STEPS * batch / rows)) * scale, _MOST_BOOST)
        # SGD's loss is a batch's mean, so its rate is 0.002 for each row.
        rate = min(0.002 * batch, 1) if optimizer == "sgd" else _RATES[optimizer] * boost
        rate = self.learning_rate or float(f"{rate:.2g}")
        return {"optimizer": optimizer, "learning_rate": rate, "batch_size": batch}

    def usual_batch(self, rows: int) -> int:
        return min(1 << max(_BATCH, rows // _AUTOGRAD_STEPS).bit_length() - 1, _LARGEST_BATCH)

    def _rows(self, events: Interactions, run: Run) -> int:
        return run.group.total(len(events.seen.indices)) * (1 + self.negatives)

    def seeded(self) -> AbstractContextManager[None]:
        from neuralcf.engines.torch.composed import seeded

        return seeded(new_key(self.generator("modules")))

    def autograd(self, model: Any, run: Run) -> Trainer:
        from neuralcf.engines.torch.trainer import AutogradTrainer

        return AutogradTrainer(model, self.recipe, run.device, run.threads, run.group, self.is_ours)

    def training(
        self, trainer: Any, events: Interactions, run: Run, random: np.random.Generator
    ) -> Training:
        scale = ConfidenceScale.of(events, run.group)

        def epoch_on(rows: Interactions) -> Epoch:
            if rows.occasions is None:
                return partial(
                    trainer.epoch, rows.seen, scale.confidences(rows.seen_weights), random
                )
            lists, weights, askers = _by_occasion(rows, rows.occasions)
            return partial(trainer.epoch, lists, scale.confidences(weights), random, askers=askers)

        # At first a network learns only popularity, and its validation figure stands still.
        steps = _WARM_UP_STEPS if self.fits_engine(events, run) else _AUTOGRAD_WARM_UP_STEPS
        warm_up = round(steps * self.recipe.batch_size / self._rows(events, run))
        return Training(trainer, epoch_on, random, warm_up, self.averaging)

    def relearn(self, weights: Weights, change: Delta, run: Run) -> Weights:
        """By Adam: other rules' steps suit a long run, or a history of gradients that is gone."""
        model = self if self.optimizer == "adam" else self.but(optimizer=None, learning_rate=None)
        chosen = model.settle(change.events, None, run)
        chosen["learning_rate"] *= _UPDATE_RATE / self.pace
        return IterativeModel.relearn(model.but(**chosen), weights, change, run)

    def lessons(self, change: Delta, random: np.random.Generator) -> Iterator[Interactions]:
        passes = _UPDATE_PASSES + round(_PASSES_IF_ALL_NEW * change.share)
        return (change.among_old_pairs(_OLD_FOR_NEW, random) for _ in range(passes))


def fields_of(features: dict[str, Features]) -> dict[str, list[Field]]:
    return {side: own.fields for side, own in features.items()}


def _by_occasion(rows: Interactions, occasions: Codes) -> tuple[CSR, Floats, tuple[Codes, Codes]]:
    """A list for each user and occasion. So what is taken only at other times is a negative."""
    count = int(occasions.max(initial=0)) + 2
    keys, askers = np.unique(
        rows.users.astype(np.int64) * count + occasions + 1, return_inverse=True
    )
    pairs, places = np.unique(askers * rows.n_items + rows.items, return_inverse=True)
    weights = np.zeros(len(pairs), np.float32)
    np.maximum.at(weights, places, 1 if rows.weights is None else rows.weights)
    users, occasions = (part.astype(np.int32) for part in np.divmod(keys, count))
    return CSR.of_keys(pairs, len(keys), rows.n_items), weights, (users, occasions - 1)
