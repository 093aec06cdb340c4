"""Generalised matrix factorisation."""

from neuralcf.engines.network import Network
from neuralcf.models.network import NetworkModel


class GMF(NetworkModel):
    """Scores `h . (user * item)`: a dot product whose terms have learned weights."""

    factors: int = 8

    @property
    def network(self) -> Network:
        return Network(factors=self.factors)
