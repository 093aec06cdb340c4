"""MF, GMF, MLP and NeuMF on an encoder, with features folded into the usual embeddings."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from neuralcf.arrays import Weights
from neuralcf.engines.fields import Field
from neuralcf.engines.network import Network, Recipe
from neuralcf.engines.torch.composed import Composed
from neuralcf.engines.torch.encoders import Encoder
from neuralcf.engines.torch.networks import interact, parameters_from
from neuralcf.engines.torch.tensors import download

_SIDES = "user", "item"


class _Interaction(nn.Module):
    def __init__(self, network: Network, dropout: float) -> None:
        super().__init__()
        start = network.initial_weights(0, 0, 1, np.random.default_rng(0))
        layers = {name: array for name, array in start.items() if not name.startswith(_SIDES)}
        self.network = network
        self.dropout = dropout
        self.weights = parameters_from(layers)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        rows: dict[str, Tensor] = {}
        for side, both in zip(_SIDES, (user, item), strict=True):
            widths = self.network.widths(side)
            rows |= dict(zip(widths, both.split(list(widths.values()), 1), strict=True))  # type: ignore[no-untyped-call]
        widths_in = self.network.layers[:-1] if self.training and self.dropout else ()
        masks = [
            nn.functional.dropout(user.new_ones(len(user), n), self.dropout) for n in widths_in
        ]
        return interact(self.network, self.weights, rows, masks)


class Folded(Composed):
    """An NCF network with features, whose embeddings are added to those of the ids.

    A side's weights, such as its factors and its tower embedding, are columns of one encoder.
    `weights` returns the sums, so that the CPU engine scores them like any network's.
    """

    def __init__(
        self,
        network: Network,
        sizes: tuple[int, int],
        fields: Mapping[str, Sequence[Field]],
        dropout: float,
        id_dropout: float,
    ) -> None:
        users, items = (sum(network.widths(side).values()) for side in _SIDES)
        encoder = Encoder(sizes, (users, items), 0, fields, id_dropout)
        super().__init__(encoder, _Interaction(network, dropout))
        self.network = network
        self.fields = fields
        self.shapes = network.shapes(*sizes)

    def _layers(self) -> dict[str, Tensor]:
        tables = {
            f"features.{side}.{number}": self.encoder.get_parameter(f"{side}_fields.{number}.table")
            for side, fields in self.fields.items()
            for number in range(len(fields))
        }
        return {**dict(self.interaction.get_submodule("weights").named_parameters()), **tables}

    def penalty(self, recipe: Recipe, user: Tensor, item: Tensor, scale: float) -> Tensor | float:
        """Return the L2 penalty on these rows, times `scale`, and on the hidden layers."""
        total: Tensor | float = 0.0
        for side, l2, rows in ("user", recipe.user_l2, user), ("item", recipe.item_l2, item):
            widths = self.network.widths(side)
            blocks = rows.split(list(widths.values()), -1) if any(l2) else ()  # type: ignore[no-untyped-call]
            for name, block in zip(widths, blocks, strict=False):
                strength = l2[1] if name.endswith("embeddings") else l2[0]
                total = total + scale * strength * block.square().sum()
        for name, strength in zip(self.network.hidden, recipe.hidden_l2, strict=False):
            total = total + strength * self._layers()[f"{name}_weight"].square().sum()
        return total / 2

    def weights(self) -> Weights:
        """Return the network's usual weights, with features added in, and the feature tables."""
        weights = {name: download(tensor) for name, tensor in self._layers().items()}
        for side, fields in zip(_SIDES, self.encode_all(), strict=True):
            weights |= self.network.split(side, download(fields.sum(1)))
        return weights

    def load(self, weights: Weights) -> None:
        """Load such `weights`. An id's own embedding is what its features leave unexplained."""
        with torch.no_grad():
            for name, tensor in self._layers().items():
                tensor.copy_(torch.tensor(weights[name]))
            for side, fields in zip(_SIDES, self.encode_all(), strict=True):
                whole = torch.tensor(self.network.joined(side, weights)).to(fields)
                self.encoder.get_parameter(f"{side}.weight").copy_(whole - fields[:, 1:].sum(1))
