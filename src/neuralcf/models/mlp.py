"""A multi-layer perceptron over a user's and an item's embeddings."""

from typing import Annotated, Literal

from neuralcf.checks import not_negative, one_or_several
from neuralcf.engines.network import Network
from neuralcf.errors import SettingError
from neuralcf.models.common_settings import Dropout, Layers
from neuralcf.models.network import NetworkAlgorithm
from neuralcf.models.sampled import SampledModel
from neuralcf.models.settings import Setting

_LAYER_L2 = Setting(
    "L2 for the tower: one value, or one for its embeddings and one for each hidden layer.",
    one_or_several(not_negative),
)


class TowerModel(SampledModel):
    """The settings of the models that have a tower of hidden layers."""

    layers: Layers = (64, 32, 16, 8)
    activation: Annotated[
        Literal["relu", "tanh", "sigmoid"], Setting("The hidden layers' function.")
    ] = "relu"
    dropout: Dropout = 0.0
    layer_l2: Annotated[float | tuple[float, ...], _LAYER_L2] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layers[0] < 2:
            raise SettingError("the first of layers holds both embeddings, so it must be 2 or more")
        if isinstance(self.layer_l2, tuple) and len(self.layer_l2) != len(self.layers):
            raise SettingError(f"layer_l2 needs one value, or one for each of {self.layers}")


class MLP(TowerModel):
    """Scores `h . tower([user ; item])`. `layers[0]` is the width of both embeddings."""

    def _algorithm(self) -> NetworkAlgorithm["MLP"]:
        network = Network(layers=self.layers, activation=self.activation)
        return NetworkAlgorithm(self, network, self.dropout, self.layer_l2)
