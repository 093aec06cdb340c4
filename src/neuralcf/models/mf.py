"""Matrix factorisation, the model that NCF generalises."""

from neuralcf.engines.network import Network
from neuralcf.models.network import NetworkModel


class MF(NetworkModel):
    """Scores `user . item`, plus biases. With `loss="bpr"` it is Rendle et al.'s BPR."""

    factors: int = 64
    biases: bool = True
    l2: float = 0.01

    @property
    def network(self) -> Network:
        return Network(factors=self.factors, plain_sum=True, biases=self.biases)
