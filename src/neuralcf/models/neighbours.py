"""What the item-to-item models have in common."""

from abc import abstractmethod

from neuralcf.arrays import Weights
from neuralcf.engines.cpu.votes import Voters, equally
from neuralcf.engines.scorer import Scorer
from neuralcf.models.base import Model
from neuralcf.models.learned import Known


class NeighbourModel(Model):
    @abstractmethod
    def scorer_over(self, voters: Voters, weights: Weights) -> Scorer:
        """Score from histories in which items may count unequally, such as the recent ones more."""

    def make_scorer(self, weights: Weights, known: Known) -> Scorer:
        return self.scorer_over(Voters.of(known.histories, equally), weights)
