"""The epoch loop that every iterative model trains in."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from neuralcf.arrays import Weights
from neuralcf.data.interactions import Interactions
from neuralcf.errors import TrainingError
from neuralcf.training.run import Record, Run

_CLOSING_SHARE = 0.25

Epoch: TypeAlias = Callable[[Callable[[float], None]], float]
"""Trains for an epoch, reporting fractions of it as they are done, and returns the mean loss."""


class Trainer(Protocol):
    def weights(self) -> Weights:
        """A copy of the weights as they are now."""

    def load(self, weights: Weights) -> None: ...


class Training(NamedTuple):
    """What a model hands to the loop."""

    trainer: Trainer
    epoch_on: Callable[[Interactions], Epoch]
    warm_up: int = 0
    """Epochs before which training never stops."""
    averaging: float = 0.0
    """The result is a moving average over the epochs' weights, which keeps this much each time."""


@dataclass
class Loop:
    """Drives a trainer. Each epoch is recorded in `history`, and the result is `weights`."""

    start: Callable[[], Training]
    run: Run
    stage: str
    history: list[Record] = field(default_factory=list)
    best_epoch: int = 0

    def __post_init__(self) -> None:
        self._begin()

    def _begin(self) -> None:
        self.training, self.epochs_done = self.start(), 0
        self.weights = self.training.trainer.weights()

    def exactly(self, epochs: int, rows: Interactions) -> None:
        epoch = self.training.epoch_on(rows)
        for _ in range(epochs):
            self._step(epoch, None)
        self.best_epoch = epochs

    def until_best(
        self, epochs: int, patience: int, rows: Interactions, validate: Callable[[Weights], float]
    ) -> None:
        """Stop after `patience` epochs without a new best figure, and go back to the best one."""
        epoch, best, best_weights = self.training.epoch_on(rows), -math.inf, self.weights
        for number in range(1, epochs + 1):
            if (figure := self._step(epoch, validate)["validation"]) > best:
                best, best_weights, self.best_epoch = figure, self.weights, number
            elif number >= max(self.best_epoch + patience, self.training.warm_up):
                break
        self.weights, self.epochs_done = best_weights, self.best_epoch
        self.training.trainer.load(best_weights)

    def close(self, rows: Interactions, afresh: bool) -> None:
        """Learn the held-out rows too: go on from the best epoch for a while, or start over."""
        epochs = self.best_epoch if afresh else math.ceil(self.best_epoch * _CLOSING_SHARE)
        how = "starting over" if afresh else "going on"
        self.run.say(f"{self.stage}: epoch {self.best_epoch} was best; {how} with all rows")
        if afresh:
            self._begin()
        epoch = self.training.epoch_on(rows)
        for number in range(epochs):
            self._train(epoch, f"{self.stage}: closing epoch {number + 1}")

    def _train(self, epoch: Epoch, label: str) -> float:
        with self.run.bar(label) as advance:
            loss = epoch(advance)
        weights = self.training.trainer.weights()
        if not (math.isfinite(loss) and all(np.isfinite(one).all() for one in weights.values())):
            raise TrainingError(
                f"the loss of {self.stage} stopped being finite: lower the learning rate"
            )
        # The first epochs differ too much to be worth averaging.
        if kept := min(self.training.averaging, self.epochs_done / (self.epochs_done + 3)):
            for name, array in weights.items():
                array += np.float32(kept) * (self.weights[name] - array)
        self.weights, self.epochs_done = weights, self.epochs_done + 1
        return loss

    def _step(self, epoch: Epoch, validate: Callable[[Weights], float] | None) -> Record:
        number, started = len(self.history) + 1, time.perf_counter()
        label = f"{self.stage}: epoch {number}"
        loss = self._train(epoch, label)
        figure = validate(self.weights) if validate else None
        record = {"stage": self.stage, "epoch": number, "loss": loss, "validation": figure}
        self.history.append(record)
        checked = "" if figure is None else f"  validation {figure:.4f}"
        self.run.say(f"{label}  loss {loss:.4f}{checked}  {time.perf_counter() - started:.1f} s")
        if self.run.watch:
            self.run.watch(record, self.weights)
        return record
