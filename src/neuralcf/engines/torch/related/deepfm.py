"""DeepFM (Guo et al. 2017): FM and a perceptron side by side, on the same embeddings."""

from collections.abc import Sequence

import torch
from torch import Tensor

from neuralcf.engines.torch.related.fm import FM, perceptron


class DeepFM(FM):
    """FM plus an MLP on the concatenated embeddings."""

    def __init__(self, fields: int, factors: int, layers: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.deep = perceptron([fields * factors, *layers], dropout)

    def interactions(self, v: Tensor) -> Tensor:
        return torch.add(super().interactions(v), self.deep(v.flatten(1)))
