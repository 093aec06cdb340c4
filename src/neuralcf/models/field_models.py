"""The factorisation machines. `engines/torch/related` has their formulas."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from neuralcf.checks import whole
from neuralcf.data.features import Features
from neuralcf.models.common_settings import L2, Dropout, Factors, Layers, Spread
from neuralcf.models.composed import ComposedAlgorithm
from neuralcf.models.sampled import SampledModel
from neuralcf.models.settings import Setting

if TYPE_CHECKING:
    from torch import nn

    from neuralcf.engines.torch.composed import Composed


class FieldModel(SampledModel):
    """The user, the item and each feature are a field, with a vector and a weight of its own."""

    factors: Factors = 32
    l2: L2 = 0.01


class FieldAlgorithm(ComposedAlgorithm[FieldModel]):
    """`interaction` takes the number of fields, and makes the module that scores them."""

    rate_scale = 2.5

    def __init__(self, settings: FieldModel, interaction: Callable[[int], "nn.Module"]) -> None:
        super().__init__(settings)
        self.interaction = interaction

    def compose(self, sizes: tuple[int, int], features: dict[str, Features]) -> "Composed":
        from neuralcf.engines.torch.composed import Composed

        encoder = self.encoder(sizes, features, self.factors + 1)
        return Composed(encoder, self.interaction(encoder.field_count))


class FM(FieldModel):
    """A factorisation machine: the sum of the dot products of all pairs of fields."""

    def _algorithm(self) -> FieldAlgorithm:
        return FieldAlgorithm(self, self._interaction)

    def _interaction(self, fields: int) -> "nn.Module":
        from neuralcf.engines.torch.related import fm

        return fm.FM()


class DeepFM(FieldModel):
    """FM plus a perceptron, with hidden `layers`, over all the fields' vectors."""

    layers: Layers = (64, 32)
    dropout: Dropout = 0.0

    def _algorithm(self) -> FieldAlgorithm:
        return FieldAlgorithm(self, self._interaction)

    def _interaction(self, fields: int) -> "nn.Module":
        from neuralcf.engines.torch.related import deepfm

        return deepfm.DeepFM(fields, self.factors, self.layers, self.dropout)


class NFM(FieldModel):
    """A perceptron, with hidden `layers`, over the summed products of all pairs of fields."""

    layers: Layers = (64,)
    dropout: Dropout = 0.0
    spread: Spread = 0.1

    def _algorithm(self) -> FieldAlgorithm:
        return FieldAlgorithm(self, self._interaction)

    def _interaction(self, fields: int) -> "nn.Module":
        from neuralcf.engines.torch.related import nfm

        return nfm.NFM(self.factors, self.layers, self.dropout)


class AFM(FieldModel):
    """FM in which an attention network weighs each pair of fields."""

    attention: Annotated[int, Setting("The width of AFM's attention network.", whole(1))] = 16
    dropout: Dropout = 0.0

    def _algorithm(self) -> FieldAlgorithm:
        return FieldAlgorithm(self, self._interaction)

    def _interaction(self, fields: int) -> "nn.Module":
        from neuralcf.engines.torch.related import afm

        return afm.AFM(self.factors, self.attention, self.dropout)
