"""Models that train in epochs, and stop by their own validation rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from neuralcf.arrays import Weights
from neuralcf.data.interactions import Interactions
from neuralcf.models.base import Model
from neuralcf.models.learned import Known, Learned
from neuralcf.training.loop import Epoch, Loop, Trainer
from neuralcf.training.run import Run
from neuralcf.training.validation import Validation


class IterativeModel(Model):
    epochs: int = 100
    patience: int | None = 3
    random_state: int = 0

    def generator(self, purpose: str) -> np.random.Generator:
        """Each purpose has a stream of its own, so that one's draws never shift another's."""
        return np.random.default_rng([self.random_state, *purpose.encode()])

    def validation(self, events: Interactions, run: Run) -> Validation | None:
        if self.patience is None or not self.epochs:
            return None
        validation = Validation.cut_from(events, self.generator("validation"))
        if validation is None:
            run.say(f"Too few users to validate on: training for all {self.epochs} epochs")
        return validation

    def train(
        self,
        trainer: Trainer,
        epoch_on: Callable[[Interactions], Epoch],
        events: Interactions,
        validation: Validation | None,
        run: Run,
    ) -> Loop:
        """Train up to the best epoch, without the validation rows."""
        loop = Loop(trainer, run, type(self).__name__)
        if validation is None or self.patience is None:
            loop.exactly(self.epochs, epoch_on(events))
        else:
            validate = partial(self._validate, validation, run)
            loop.until_best(self.epochs, self.patience, epoch_on(validation.rest), validate)
        return loop

    def _validate(self, validation: Validation, run: Run, weights: Weights) -> float:
        return validation.ndcg(self.make_scorer(weights, Known.of(validation.rest)), run.threads)

    @staticmethod
    def outcome(loop: Loop, **chosen: object) -> Learned:
        chosen = {"best_epoch": loop.best_epoch, **chosen}
        return Learned(loop.finished_weights(), loop.history, chosen)
