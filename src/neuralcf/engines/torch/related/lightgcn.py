"""LightGCN (He et al. 2020): a node is the mean of its embedding smoothed 0 to `depth` times."""

from torch import Tensor

from neuralcf.engines.torch.graph import GraphEncoder, symmetric


class LightGCN(GraphEncoder):
    """Propagates by linear smoothing, with no weights besides the embeddings."""

    def propagate(self, nodes: Tensor) -> Tensor:
        return symmetric(self._mean, nodes)  # [users + items, factors]

    def _mean(self, nodes: Tensor) -> Tensor:
        """Return the mean over layers, by Horner's rule and in place to save allocations."""
        total = nodes
        for _ in range(self.depth):
            total = self.from_neighbours(total).add_(nodes)
        return total / (self.depth + 1)
