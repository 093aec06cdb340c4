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
    """An encoder whose embeddings are propagated over the whole graph in each forward pass."""

    indptr: Tensor
    indices: Tensor
    edge_weights: Tensor

    def __init__(self, sizes: tuple[int, int], width: int, std: float, depth: int) -> None:
        super().__init__(sizes, (width, width), std, {})
        self.sizes = sizes
        self.depth = depth
        self.connect(CSR.of_lengths(np.zeros(sizes[0], int), np.empty(0)))

    def connect(self, seen: CSR) -> None:
        """Set the graph's matrix, `D^-1/2 A D^-1/2`. The nodes are the users, then the items."""
        by_item = Sparse.of_ones(seen).transposed(self.sizes[1]).lists
        edges = CSR.joined([CSR(seen.indptr, seen.indices + np.int32(seen.size)), by_item])
        scales = np.maximum(edges.lengths, 1).astype(np.float32) ** -0.5
        arrays = (
            edges.indptr,
            edges.indices.astype(np.int64),
            scales[edges.rows] * scales[edges.indices],
        )
        for name, array in zip(("indptr", "indices", "edge_weights"), arrays, strict=True):
            self.register_buffer(name, upload(array, self.user.weight.device), persistent=False)

    def from_neighbours(self, nodes: Tensor) -> Tensor:
        """Return the normalised sum of each node's neighbours' embeddings."""
        return symmetric(self._product, nodes)

    def _product(self, nodes: Tensor) -> Tensor:
        """Multiply by the graph's matrix. On a CPU, a sparse tensor takes three times as long."""
        bags = self.indices, nodes.detach().contiguous(), self.indptr[:-1]
        return nn.functional.embedding_bag(*bags, mode="sum", per_sample_weights=self.edge_weights)

    @abstractmethod
    def propagate(self, nodes: Tensor) -> Tensor:
        """Return all nodes' final embeddings, from their own."""

    def forward(self, users: Tensor, items: Tensor, contexts: Tensor | None = None) -> Encoded:
        """Propagate over the whole graph, and return the embeddings of a batch of pairs."""
        own = torch.cat([self.user.weight, self.item.weight])
        rows = (users, items + self.sizes[0])
        final = self.propagate(own)
        user, item = (nn.functional.embedding(codes, final)[:, None] for codes in rows)
        # A node is penalised once for each use. Its norm is far cheaper to handle than its row.
        uses = torch.zeros_like(own[:, 0]).index_add_(
            0, torch.cat(rows), own.new_ones(len(users) + len(items))
        )
        regularised = torch.linalg.vector_norm(own, dim=1) * uses.sqrt()
        return Encoded(user, item, (regularised[: self.sizes[0]], regularised[self.sizes[0] :]))


def symmetric(product: Callable[[Tensor], Tensor], nodes: Tensor) -> Tensor:
    """Return `product(nodes)` for a symmetric linear map, which is then its own backward pass."""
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
    """The dot product as an interaction function."""

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        """Return the dot product of each pair of rows."""
        return torch.linalg.vecdot(user, item)  # type: ignore[no-any-return]
