"""Neural matrix factorisation: GMF and MLP under one output layer."""

from neuralcf.engines.network import Network
from neuralcf.errors import SettingError
from neuralcf.models.mlp import TowerModel


class NeuMF(TowerModel):
    """Scores `h . [user * item ; tower([user' ; item'])]`."""

    factors: int = 8
    shared: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shared and self.layers[0] != 2 * self.factors:
            raise SettingError(
                f"shared embeddings have one size: start layers with {2 * self.factors}, "
                "which is twice factors"
            )

    @property
    def network(self) -> Network:
        return Network(self.factors, self.layers, self.activation, self.shared)
