"""MF, GMF, MLP and NeuMF, as He et al. (2017) define them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from neuralcf.arrays import Weights
from neuralcf.engines.network import Network

_ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh, "sigmoid": torch.sigmoid}


def parameters_from(weights: Weights) -> nn.ParameterDict:
    """Return trainable copies of named NumPy weights."""
    return nn.ParameterDict(
        {name: nn.Parameter(torch.tensor(array)) for name, array in weights.items()}
    )


def hidden_layers(
    weights: nn.ParameterDict, x: Tensor, depth: int, activation: str, masks: Sequence[Tensor] = ()
) -> Tensor:
    """Run `depth` hidden layers on `x`. `masks`, if given, are dropout's for each layer's input."""
    for layer in range(1, depth + 1):
        x = x * masks[layer - 1] if masks else x
        x = x @ weights[f"hidden{layer}_weight"] + weights[f"hidden{layer}_bias"]
        x = _ACTIVATIONS[activation](x)
    return x


class NCF(nn.Module):
    """The reference definition of the NCF family. Tests hold the kernels to it."""

    def __init__(self, network: Network, weights: Weights) -> None:
        super().__init__()
        self.network = network
        self.weights = parameters_from(weights)

    def forward(self, users: Tensor, items: Tensor, masks: Sequence[Tensor] = ()) -> Tensor:
        """Return the score of each pair, before the output function."""
        codes = {"user": users, "item": items}
        rows = {
            name: table[codes[name[:4]]]
            for name, table in self.weights.items()
            if name[:4] in codes
        }
        return interact(self.network, self.weights, rows, masks)


def interact(
    network: Network, w: nn.ParameterDict, rows: dict[str, Tensor], masks: Sequence[Tensor]
) -> Tensor:
    """Return each pair's score. `rows` has the pairs' rows of each user weight and item weight."""
    branches = []
    if network.factors:
        branches.append(rows["user_factors"] * rows["item_factors"])  # [B, factors]
    if network.layers:
        table = "factors" if network.shared else "embeddings"
        x = torch.cat([rows[f"user_{table}"], rows[f"item_{table}"]], 1)  # [B, layers[0]]
        branches.append(hidden_layers(w, x, len(network.hidden), network.activation, masks))
    top = torch.cat(branches, 1)  # [B, factors + last layer]
    scores: Tensor = top.sum(1) if network.plain_sum else top @ w["output_weight"]  # [B]
    if network.biases:
        scores = scores + (rows["user_bias"] + rows["item_bias"]).flatten()
    return torch.add(scores, w["output_bias"])
