"""What the item-to-item models have in common."""

from abc import abstractmethod

import numpy as np

from neuralcf.arrays import Weights
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.neighbours.scoring import HistoryWeights, equally
from neuralcf.engines.scorer import Scorer
from neuralcf.models.base import Model
from neuralcf.training.delta import Delta


class NeighbourModel(Model):
    @abstractmethod
    def scorer_over(self, history_weights: HistoryWeights, weights: Weights) -> Scorer:
        """Score from histories in which items may count unequally, such as the recent ones more."""

    def grown(self, weights: Weights, change: Delta) -> Weights:
        more = 0, change.after.n_items - change.before.n_items
        if "similar" in weights:
            return {"similar": np.pad(weights["similar"], more)}
        return weights | {"similar_starts": np.pad(weights["similar_starts"], more, "edge")}

    def make_scorer(self, weights: Weights, known: TrainingData) -> Scorer:
        return self.scorer_over(HistoryWeights.of(known.histories, equally), weights)
