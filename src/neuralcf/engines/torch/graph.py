"""Encoders that pass embeddings along the edges of the user-item graph."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neuralcf.arrays import CSR
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.torch.encoders import Encoded, Encoder
from neuralcf.engines.torch.tensors import upload


class GraphEncoder(Encoder):
    starts: Tensor
    ends: Tensor
    scales: Tensor

    def __init__(self, sizes: tuple[int, int], width: int, spread: float, depth: int) -> None:
        super().__init__(sizes, (width, width), spread, {})
        self.sizes, self.depth = sizes, depth
        self.connect(CSR.of_lengths(np.zeros(sizes[0], int), np.empty(0)))

    def connect(self, seen: CSR) -> None:
        """Make `D^-1/2 A D^-1/2`, where the nodes are the users and then the items."""
        by_item = Sparse.of_ones(seen).transposed(self.sizes[1]).lists
        edges = CSR.joined([CSR(seen.indptr, seen.indices + np.int32(seen.size)), by_item])
        scales = np.maximum(edges.lengths, 1).astype(np.float32) ** -0.5
        arrays = (
            edges.indptr,
            edges.indices.astype(np.int64),
            scales[edges.rows] * scales[edges.indices],
        )
        for name, array in zip(("starts", "ends", "scales"), arrays, strict=True):
            self.register_buffer(name, upload(array, self.user.weight.device), persistent=False)

    def from_neighbours(self, nodes: Tensor) -> Tensor:
        return symmetric(self._product, nodes)

    def _product(self, nodes: Tensor) -> Tensor:
        """On a CPU, this is three times as quick as a product with a sparse tensor."""
        bags = self.ends, nodes.detach().contiguous(), self.starts[:-1]
        return nn.functional.embedding_bag(*bags, mode="sum", per_sample_weights=self.scales)

    @abstractmethod
    def propagate(self, nodes: Tensor) -> Tensor: ...

    def forward(self, users: Tensor, items: Tensor, occasions: Tensor | None = None) -> Encoded:
        own = torch.cat([self.user.weight, self.item.weight])
        rows, final = (users, items + self.sizes[0]), self.propagate(own)
        user, item = (nn.functional.embedding(codes, final)[:, None] for codes in rows)
        # A node pays for each of its uses, and its length is far less to handle than its row.
        uses = torch.zeros_like(own[:, 0]).index_add_(
            0, torch.cat(rows), own.new_ones(len(users) + len(items))
        )
        paying = torch.linalg.vector_norm(own, dim=1) * uses.sqrt()
        return Encoded(user, item, (paying[: self.sizes[0]], paying[self.sizes[0] :]))


def symmetric(product: Callable[[Tensor], Tensor], nodes: Tensor) -> Tensor:
    """`product` multiplies by a matrix that is its own transpose, so it is its own gradient."""
    return _SymmetricProduct.apply(product, nodes)  # type: ignore[no-any-return,no-untyped-call]


class _SymmetricProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, product: Callable[[Tensor], Tensor], nodes: Tensor) -> Tensor:
        context.product = product
        return product(nodes)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, context.product(gradients[0])


class Dot(nn.Module):
    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        return torch.linalg.vecdot(user, item)  # type: ignore[no-any-return]
