"""Models that train in epochs, and stop by their own validation rows."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from neuralcf.arrays import Weights
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import FitResult, TrainingData
from neuralcf.models.base import Model
from neuralcf.persistence.layout import require, require_floats
from neuralcf.training.delta import Delta
from neuralcf.training.loop import Loop, Training
from neuralcf.training.run import Run
from neuralcf.training.validation import Validation


class IterativeModel(Model):
    takes_index = True

    epochs: int = 100
    patience: int | None = 3

    @abstractmethod
    def start(self, events: Interactions, run: Run) -> Training:
        """Set up a trainer with fresh weights. No setting is open any more."""

    def learn(self, events: Interactions, run: Run) -> FitResult:
        validation = self.validation(events, run)
        chosen = self.settle(events, validation, run)
        loop = self.but(**chosen).train(events, validation, run)
        if validation:
            loop.close(events, validation.is_large)
        return outcome(loop, chosen)

    @abstractmethod
    def shapes(self, known: TrainingData) -> dict[str, tuple[int, ...]]: ...

    @abstractmethod
    def lessons(self, change: Delta, random: np.random.Generator) -> Iterator[Interactions]:
        """The rows of each pass of an update: the new ones, among old ones to rehearse."""

    def check_weights(self, weights: Weights, known: TrainingData) -> None:
        shapes = self.shapes(known)
        require(weights.keys() == shapes.keys(), "the list of weights")
        require_floats(weights, shapes.items())

    def grown(self, weights: Weights, change: Delta) -> Weights:
        return {
            name: np.pad(weights[name], [(0, n) for n in np.subtract(shape, weights[name].shape)])
            for name, shape in self.shapes(change.after).items()
        }

    def start_update(self, change: Delta, run: Run) -> Training:
        return self.start(change.events, run)

    def relearn(self, weights: Weights, change: Delta, run: Run) -> Weights:
        training = self.start_update(change, run)
        training.trainer.load(self.grown(weights, change))

        def epoch(_: object) -> float:
            lessons = self.lessons(change, self.generator(f"update {len(change.events)}"))
            return sum(training.epoch_on(rows)(lambda _: None) for rows in lessons)

        whole = training._replace(epoch_on=lambda _: epoch)
        loop = Loop(lambda: whole, run.in_brief(), type(self).__name__, lambda _: None)
        loop.until_best(change.events, 1)
        return loop.weights

    def validation(self, events: Interactions, run: Run) -> Validation | None:
        if self.patience is None or not self.epochs:
            return None
        random = self.generator("validation")
        validation = Validation.cut_from(events, random, group=run.group, timed=self.uses_time)
        if validation is None:
            run.say(f"Too few users to validate on: training for all {self.epochs} epochs")
        return validation

    def train(
        self,
        events: Interactions,
        validation: Validation | None,
        run: Run,
        start: Callable[[], Training] | None = None,
    ) -> Loop:
        """Train up to the best epoch, without the validation rows."""

        def on_best(loop: Loop) -> None:
            run.keep(self, outcome(loop, {}))

        loop = Loop(start or partial(self.start, events, run), run, type(self).__name__, on_best)
        if validation is None or self.patience is None:
            loop.until_best(events, self.epochs)
        else:
            validate = partial(self.validate, validation=validation, run=run)
            loop.until_best(validation.rest, self.epochs, self.patience, validate)
        return loop


def outcome(loop: Loop, chosen: dict[str, Any]) -> FitResult:
    return FitResult(loop.weights, list(loop.history), chosen | {"best_epoch": loop.best_epoch})
