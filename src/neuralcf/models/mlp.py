"""A multi-layer perceptron over a user's and an item's embeddings."""

from dataclasses import replace

from neuralcf.engines.network import Network, Recipe
from neuralcf.errors import SettingError
from neuralcf.models.network import NetworkModel


class TowerModel(NetworkModel):
    layers: tuple[int, ...] = (64, 32, 16, 8)
    activation: str = "relu"
    dropout: float = 0.0
    layer_l2: float | tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layers[0] < 2:
            raise SettingError("the first of layers holds both embeddings, so it must be 2 or more")
        if isinstance(self.layer_l2, tuple) and len(self.layer_l2) != len(self.layers):
            raise SettingError(f"layer_l2 needs one value, or one for each of {self.layers}")

    @property
    def recipe(self) -> Recipe:
        recipe = replace(super().recipe, dropout=self.dropout)
        if self.layer_l2 is None:
            return recipe
        each = self.layer_l2
        embeddings, *hidden = each if isinstance(each, tuple) else (each,) * len(self.layers)
        return replace(
            recipe,
            user_l2=(recipe.user_l2[0], embeddings),
            item_l2=(recipe.item_l2[0], embeddings),
            hidden_l2=tuple(hidden),
        )


class MLP(TowerModel):
    """Scores `h . tower([user ; item])`. `layers[0]` is the width of both embeddings."""

    @property
    def network(self) -> Network:
        return Network(layers=self.layers, activation=self.activation)
