"""The attentional factorisation machine (Xiao et al. 2017): each pair has a learned weight."""

import torch
from torch import Tensor, nn

from neuralcf.engines.torch.related.fm import OverFields, perceptron


class AFM(OverFields):
    """FM with an attention weight on each pair of fields."""

    def __init__(self, factors: int, attention: int, dropout: float) -> None:
        super().__init__()
        self.attention = perceptron([factors, attention], 0)
        self.drop = nn.Dropout(dropout)
        self.projection = nn.Parameter(torch.ones(factors))  # So that it starts as FM.

    def interactions(self, v: Tensor) -> Tensor:
        fields = v.unbind(1)
        pairs = torch.stack([a * b for n, a in enumerate(fields) for b in fields[:n]], 1)
        if len(fields) > 2:  # A lone pair gets all the attention.
            attention = self.attention(pairs).view(pairs.shape[:2]).softmax(1)  # [B, pairs]
            pairs = attention[:, :, None] * pairs  # [B, pairs, factors]
        return torch.mv(self.drop(pairs.sum(1)), self.projection)
