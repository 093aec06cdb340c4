"""The factorisation machines' settings. `engines/torch/related` has their formulas."""

from abc import abstractmethod
from typing import TYPE_CHECKING

from neuralcf.data.features import Features
from neuralcf.models.composed import ComposedModel

if TYPE_CHECKING:
    from torch import nn

    from neuralcf.engines.torch.composed import Composed


class FieldModel(ComposedModel):
    """The user, the item and each feature are a field, with a vector and a weight of its own."""

    pace = 2.5

    l2: float = 0.01

    @abstractmethod
    def interaction(self, fields: int) -> "nn.Module": ...

    def compose(self, sizes: tuple[int, int], features: dict[str, Features]) -> "Composed":
        from neuralcf.engines.torch.composed import Composed

        encoder = self.encoder(sizes, features, self.factors + 1)
        return Composed(encoder, self.interaction(encoder.field_count))


class FM(FieldModel):
    """A factorisation machine: the sum of the dot products of all pairs of fields."""

    def interaction(self, fields: int) -> "nn.Module":
        from neuralcf.engines.torch.related import fm

        return fm.FM()


class DeepFM(FieldModel):
    """FM plus a perceptron, with hidden `layers`, over all the fields' vectors."""

    layers: tuple[int, ...] = (64, 32)
    dropout: float = 0.0

    def interaction(self, fields: int) -> "nn.Module":
        from neuralcf.engines.torch.related import deepfm

        return deepfm.DeepFM(fields, self.factors, self.layers, self.dropout)


class NFM(FieldModel):
    """A perceptron, with hidden `layers`, over the summed products of all pairs of fields."""

    layers: tuple[int, ...] = (64,)
    dropout: float = 0.0
    spread: float = 0.1

    def interaction(self, fields: int) -> "nn.Module":
        from neuralcf.engines.torch.related import nfm

        return nfm.NFM(self.factors, self.layers, self.dropout)


class AFM(FieldModel):
    """FM in which an attention network weighs each pair of fields."""

    attention: int = 16
    dropout: float = 0.0

    def interaction(self, fields: int) -> "nn.Module":
        from neuralcf.engines.torch.related import afm

        return afm.AFM(self.factors, self.attention, self.dropout)
