"""The epoch loop that every iterative model trains in."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from neuralcf.arrays import Weights
from neuralcf.errors import TrainingError
from neuralcf.training.run import Record, Run

_CLOSING_SHARE = 0.2


class Trainer(Protocol):
    def weights(self) -> Weights:
        """A copy of the weights as they are now."""

    def load(self, weights: Weights) -> None: ...


Epoch = Callable[[Callable[[float], None]], float]
"""Trains for an epoch, reporting fractions of it as they are done, and returns the mean loss."""


@dataclass
class Loop:
    """Drives a trainer, and keeps a record of each epoch in `history`."""

    trainer: Trainer
    run: Run
    stage: str
    history: list[Record] = field(default_factory=list)
    best_epoch: int = 0

    def exactly(self, epochs: int, epoch: Epoch) -> None:
        for _ in range(epochs):
            self._step(epoch, None)
        self.best_epoch = epochs

    def until_best(
        self, epochs: int, patience: int, epoch: Epoch, validate: Callable[[Weights], float]
    ) -> None:
        """Stop after `patience` epochs without a new best figure, and go back to the best one."""
        best, best_weights = -math.inf, self.trainer.weights()
        for number in range(1, epochs + 1):
            if (figure := self._step(epoch, validate)) > best:
                best, best_weights, self.best_epoch = figure, self.trainer.weights(), number
            elif number - self.best_epoch >= patience:
                break
        self.trainer.load(best_weights)

    def close(self, epoch: Epoch) -> None:
        """Go on from the best epoch for a fifth as long again, on rows that were held out too."""
        self.run.say(f"{self.stage}: epoch {self.best_epoch} was best; going on with all rows")
        for number in range(math.ceil(self.best_epoch * _CLOSING_SHARE)):
            with self.run.bar(f"{self.stage}: closing epoch {number + 1}") as advance:
                self._require_finite(epoch(advance))

    def finished_weights(self) -> Weights:
        weights = self.trainer.weights()
        self._require_finite(sum(float(np.abs(array).max(initial=0)) for array in weights.values()))
        return weights

    def _step(self, epoch: Epoch, validate: Callable[[Weights], float] | None) -> float:
        number, started = len(self.history) + 1, time.perf_counter()
        label = f"{self.stage}: epoch {number}"
        with self.run.bar(label) as advance:
            loss = self._require_finite(epoch(advance))
            figure = validate(self.finished_weights()) if validate else None
        record = {"stage": self.stage, "epoch": number, "loss": loss, "validation": figure}
        self.history.append(record)
        checked = "" if figure is None else f"  validation {figure:.4f}"
        self.run.say(f"{label}  loss {loss:.4f}{checked}  {time.perf_counter() - started:.1f} s")
        if self.run.watch:
            self.run.watch(record, self.finished_weights)
        return loss if figure is None else figure

    def _require_finite(self, value: float) -> float:
        if not math.isfinite(value):
            raise TrainingError(
                f"the loss of {self.stage} stopped being finite: lower the learning rate"
            )
        return value
