"""Generalised matrix factorisation."""

from neuralcf.engines.network import Network
from neuralcf.models.common_settings import Factors
from neuralcf.models.network import NetworkAlgorithm
from neuralcf.models.sampled import SampledModel


class GMF(SampledModel):
    """Scores `h . (user * item)`: a dot product whose terms have learned weights."""

    factors: Factors = 8

    def _algorithm(self) -> NetworkAlgorithm["GMF"]:
        return NetworkAlgorithm(self, Network(factors=self.factors))
