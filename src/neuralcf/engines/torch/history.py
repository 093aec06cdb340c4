"""Reference definitions of the history network, Fusion's ranker and their softmax loss."""

import torch
from torch import Tensor, nn

from neuralcf.arrays import Weights
from neuralcf.engines.history import NORM_EPSILON, HistoryNetwork
from neuralcf.engines.torch.networks import hidden_layers, parameters_from


class History(nn.Module):
    """The history network, for one user at a time. Tests hold the kernels to it."""

    def __init__(self, network: HistoryNetwork, weights: Weights) -> None:
        super().__init__()
        self.network = network
        self.weights = parameters_from(weights)

    def forward(self, history: Tensor, mask: Tensor | float = 1.0) -> Tensor:
        """Return every item's score, from one user's items, oldest first. `mask` is dropout's."""
        w = self.weights
        ages = torch.arange(len(history) - 1, -1, -1)  # [T]
        recency = torch.tensor(self.network.decays).to(w["mix_bias"])[:, None] ** ages  # [S, T]
        sums = nn.functional.normalize(recency) @ w["input_embeddings"][history]  # [S, factors]
        x = (sums.flatten() * mask) @ w["mix_weight"] + w["mix_bias"]  # [factors]
        x = nn.functional.layer_norm(x, x.shape, eps=NORM_EPSILON)
        x = x + torch.relu(x @ w["up_weight"] + w["up_bias"]) @ w["down_weight"] + w["down_bias"]
        return torch.mv(w["output_embeddings"], x)  # [items]


class FusionHead(nn.Module):
    """Fusion's ranker: one hidden layer, and a linear bypass from the features."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.weights = parameters_from(weights)

    def forward(self, features: Tensor) -> Tensor:
        """Return a score for each row of features."""
        top = torch.cat([features, hidden_layers(self.weights, features, 1, "relu")], 1)
        return torch.mv(top, self.weights["output_weight"])


def standardised(scores: Tensor) -> Tensor:
    """Return a component's scores for one user as the ranker's feature: asinh of the z-score."""
    return torch.asinh((scores - scores.mean()) / scores.std(correction=0))


def softmax_losses(positives: Tensor, negatives: Tensor, corrections: Tensor) -> Tensor:
    """Return each positive's sampled softmax loss. A negative counts `exp(correction)` times."""
    return nn.functional.softplus(torch.logsumexp(negatives + corrections, 0) - positives)
