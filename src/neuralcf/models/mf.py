"""Matrix factorisation, the model that NCF generalises."""

from typing import Annotated

from neuralcf.engines.network import Network
from neuralcf.models.common_settings import L2, Factors
from neuralcf.models.network import NetworkAlgorithm
from neuralcf.models.sampled import SampledModel
from neuralcf.models.settings import Setting


class MF(SampledModel):
    """Scores `user . item`, plus biases. With `loss="bpr"` it is Rendle et al.'s BPR."""

    factors: Factors = 64
    biases: Annotated[bool, Setting("A bias for each user and each item.")] = True
    l2: L2 = 0.01

    def _algorithm(self) -> NetworkAlgorithm["MF"]:
        network = Network(factors=self.factors, plain_sum=True, biases=self.biases)
        return NetworkAlgorithm(self, network)
