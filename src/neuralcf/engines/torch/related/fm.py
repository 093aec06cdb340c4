"""The factorisation machine (Rendle 2010), and what the models built on it share."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class OverFields(nn.Module):
    """Scores a bias, plus each field's linear term, plus the fields' `interactions`.

    A field's linear term is the last column of its embedding.
    """

    takes_fields = True

    def __init__(self) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        """Return each pair's score, from its user's and its item's field embeddings."""
        fields = torch.cat([user, item], 1)  # [B, F, factors + 1]
        vectors, own_weights = fields.split([fields.shape[2] - 1, 1], 2)  # type: ignore[no-untyped-call]
        return self.bias + own_weights.sum((1, 2)) + self.interactions(vectors)  # type: ignore[no-any-return]

    @abstractmethod
    def interactions(self, v: Tensor) -> Tensor:
        """Return the interaction term: from [B, F, factors] to [B]."""


def pairwise_products(v: Tensor) -> Tensor:
    """Return the sum over all i < j of `v_i * v_j`, in time linear in the fields."""
    before = v.unbind(1)[0]
    products = torch.zeros(())
    for field in v.unbind(1)[1:]:
        before, products = before + field, products + before * field
    return products  # [B, factors]


def perceptron(widths: Sequence[int], dropout: float) -> nn.Sequential:
    """Return an MLP with hidden layers of ReLUs, and one output."""
    hidden = ((nn.Linear(*shape), nn.ReLU(), nn.Dropout(dropout)) for shape in pairwise(widths))
    output = nn.Linear(widths[-1], 1, bias=False)
    return nn.Sequential(*(part for layer in hidden for part in layer), output, nn.Flatten(0))


class FM(OverFields):
    """The factorisation machine: the sum of the dot products of all pairs of fields."""

    def interactions(self, v: Tensor) -> Tensor:
        return pairwise_products(v).sum(1)
