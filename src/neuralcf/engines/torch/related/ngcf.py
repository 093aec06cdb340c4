"""Neural graph collaborative filtering (Wang et al. 2019)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, normalize

from neuralcf.engines.torch.graph import GraphEncoder


class NGCF(GraphEncoder):
    """Propagates through learned layers, and concatenates every layer's embeddings."""

    def __init__(
        self, sizes: tuple[int, int], factors: int, std: float, depth: int, dropout: float
    ) -> None:
        super().__init__(sizes, factors, std, depth)
        self.sums = nn.ModuleList(nn.Linear(factors, factors) for _ in range(depth))
        self.products = nn.ModuleList(nn.Linear(factors, factors) for _ in range(depth))
        self.drop = nn.Dropout(dropout)

    def propagate(self, nodes: Tensor) -> Tensor:
        layers = [nodes]  # [users + items, factors]
        for of_sum, of_product in zip(self.sums, self.products, strict=True):
            around = self.from_neighbours(nodes)
            nodes = self.drop(leaky_relu(of_sum(nodes + around) + of_product(nodes * around), 0.2))
            layers.append(normalize(nodes))  # As the authors' code does.
        return torch.cat(layers, 1)  # [users + items, (depth + 1) * factors]
