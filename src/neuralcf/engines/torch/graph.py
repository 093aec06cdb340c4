"""Encoders that pass embeddings along the edges of the user-item graph."""

import warnings
from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neuralcf.arrays import Lists
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.torch.encoders import Encoded, Encoder


class GraphEncoder(Encoder):
    def __init__(self, sizes: tuple[int, int], width: int, spread: float, depth: int) -> None:
        super().__init__(sizes, (width, width), spread, {})
        self.sizes, self.depth = sizes, depth
        self.connect(Lists.of_lengths(np.zeros(sizes[0], int), np.empty(0)))

    def connect(self, seen: Lists) -> None:
        """Make `D^-1/2 A D^-1/2`, where the nodes are the users and then the items."""
        by_item = Sparse.of_ones(seen).transposed(self.sizes[1]).lists
        edges = Lists.joined([Lists(seen.starts, seen.codes + np.int32(seen.size)), by_item])
        scales = np.maximum(edges.lengths, 1).astype(np.float32) ** -0.5
        arrays = (
            edges.starts,
            edges.codes.astype(np.int64),
            scales[edges.owners] * scales[edges.codes],
        )
        with warnings.catch_warnings(action="ignore"):  # That sparse tensors are in beta.
            matrix = torch.sparse_csr_tensor(*map(torch.tensor, arrays), size=(edges.size,) * 2)  # type: ignore[misc,arg-type]
        self.register_buffer("edges", matrix.to(self.user.weight.device), persistent=False)

    def from_neighbours(self, nodes: Tensor) -> Tensor:
        return _SymmetricProduct.apply(self.edges, nodes)  # type: ignore[no-any-return,no-untyped-call]

    @abstractmethod
    def propagate(self, nodes: Tensor) -> Tensor: ...

    def forward(self, users: Tensor, items: Tensor, occasions: Tensor | None = None) -> Encoded:
        own = torch.cat([self.user.weight, self.item.weight])
        rows, final = (users, items + self.sizes[0]), self.propagate(own)
        user, item, *paying = (
            nn.functional.embedding(codes, nodes)[:, None]
            for nodes in (final, own)
            for codes in rows
        )
        return Encoded(user, item, (paying[0], paying[1]))


class _SymmetricProduct(torch.autograd.Function):
    """Autograd would transpose the matrix in every step, not knowing that it need not."""

    @staticmethod
    def forward(context: Any, matrix: Tensor, nodes: Tensor) -> Tensor:
        context.matrix = matrix
        return matrix @ nodes

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, context.matrix @ gradients[0].contiguous()


class Dot(nn.Module):
    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        return torch.linalg.vecdot(user, item)  # type: ignore[no-any-return]
