"""Turning the rows' weights, which may be in any unit, into the confidences that models train on.

A model's L2, learning rate and negatives all suit a confidence of about 1. And counts have a long
tail, in which a few pairs would outweigh all the others. So only the ratios of the weights are
used, their spread is limited, and the confidences of a log's pairs have a mean of 1.
"""

from dataclasses import dataclass

import numpy as np

from neuralcf.arrays import Array, Floats
from neuralcf.data.interactions import Interactions
from neuralcf.engines.cpu.threads import spans
from neuralcf.engines.process_group import ProcessGroup

# The most that the standard deviation of the log confidences may be. On rows held out from training
# data, more gains little with play counts or ratings, and loses with the quantities bought.
_WIDEST_SPREAD = 0.3
# Rare weights hardly move the spread, so no confidence may be this many times the typical one.
_LARGEST_RATIO = 8
# Ratios are rounded to steps, so that the rounding errors of another unit do not change a model.
_STEPS_PER_DOUBLING = 8
# The smallest float32 above 0 is fewer than 280 doublings below the largest.
_STEPS = 280 * _STEPS_PER_DOUBLING
# Weights are converted a piece at a time, since the arithmetic takes 64-bit copies.
_PIECE = 1 << 20


@dataclass(frozen=True)
class ConfidenceScale:
    """Gives each weight of one log its confidence, in whichever of the log's rows it occurs."""

    heaviest: float
    by_step: Floats | None
    """The confidence at each number of steps below `heaviest`. None if the log has no weights."""

    @classmethod
    def of(cls, events: Interactions, group: ProcessGroup) -> "ConfidenceScale":
        """Return the scale of the whole log, of which `events` is this process's shard."""
        if events.weights is None:
            return cls(1.0, None)
        weights = events.seen_weights
        heaviest = max(group.all_gather(float(weights.max(initial=0))))
        counts = np.zeros(_STEPS, np.int64)
        for piece in spans(len(weights), _PIECE):
            counts += np.bincount(_steps_below(heaviest, weights[piece]), minlength=_STEPS)
        return cls(heaviest, _confidence_by_step(np.sum(group.all_gather(counts), axis=0)))

    def confidences(self, weights: Floats) -> Floats:
        """Return the confidence of each of some of the log's weights."""
        if self.by_step is None:
            return weights
        confidences = np.empty_like(weights)
        for piece in spans(len(weights), _PIECE):
            confidences[piece] = self.by_step[_steps_below(self.heaviest, weights[piece])]
        return confidences


def _steps_below(heaviest: float, weights: Floats) -> Array:
    doublings = np.log2(heaviest / weights.astype(np.float64))
    return np.asarray(np.rint(doublings * _STEPS_PER_DOUBLING), np.intp)


def _confidence_by_step(counts: Array) -> Floats:
    """Return the confidence at each step, given how many of the log's pairs lie there."""
    logs = np.arange(_STEPS) * -np.log(2) / _STEPS_PER_DOUBLING
    logs -= np.average(logs, weights=counts)
    spread = np.sqrt(np.average(np.square(logs), weights=counts))
    logs *= _WIDEST_SPREAD / max(spread, _WIDEST_SPREAD)
    bound = np.log(_LARGEST_RATIO)
    confidences = np.exp(bound * np.tanh(logs / bound))
    return np.asarray(confidences / np.average(confidences, weights=counts), np.float32)
