"""The factorisation machine (Rendle 2010), and what the models built on it share."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class OverFields(nn.Module):
    """A bias, plus each field's own weight, plus what the fields do together."""

    takes_fields = True

    def __init__(self) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        fields = torch.cat([user, item], 1)  # [B, F, factors + 1]
        vectors, own_weights = fields.split([fields.shape[2] - 1, 1], 2)  # type: ignore[no-untyped-call]
        return self.bias + own_weights.sum((1, 2)) + self.together(vectors)  # type: ignore[no-any-return]

    @abstractmethod
    def together(self, v: Tensor) -> Tensor:
        """From [B, F, factors] to [B]."""


def pairwise_products(v: Tensor) -> Tensor:
    """The sum over all i < j of `v_i * v_j`, in time linear in the fields."""
    before, products = v.unbind(1)[0], torch.zeros(())
    for field in v.unbind(1)[1:]:
        before, products = before + field, products + before * field
    return products  # [B, factors]


def perceptron(widths: Sequence[int], dropout: float) -> nn.Sequential:
    """Hidden layers of ReLUs, and one output."""
    hidden = ((nn.Linear(*shape), nn.ReLU(), nn.Dropout(dropout)) for shape in pairwise(widths))
    output = nn.Linear(widths[-1], 1, bias=False)
    return nn.Sequential(*(part for layer in hidden for part in layer), output, nn.Flatten(0))


class FM(OverFields):
    def together(self, v: Tensor) -> Tensor:
        return pairwise_products(v).sum(1)
