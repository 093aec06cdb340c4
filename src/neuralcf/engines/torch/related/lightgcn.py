"""LightGCN (He et al. 2020): a node is the mean of its embedding smoothed 0 to `depth` times."""

from torch import Tensor

from neuralcf.engines.torch.graph import GraphEncoder


class LightGCN(GraphEncoder):
    def propagate(self, nodes: Tensor) -> Tensor:
        total = nodes  # [users + items, factors]
        for _ in range(self.depth):
            nodes = self.from_neighbours(nodes)
            total = total + nodes
        return total / (self.depth + 1)
