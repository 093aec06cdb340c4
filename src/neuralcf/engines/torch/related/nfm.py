"""The neural factorisation machine (He and Chua 2017): a perceptron on FM's pooled products."""

from collections.abc import Sequence

from torch import Tensor, nn

from neuralcf.engines.torch.related.fm import OverFields, pairwise_products, perceptron


class NFM(OverFields):
    """An MLP on the bi-interaction pooling of the fields."""

    def __init__(self, factors: int, layers: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.drop = nn.Dropout(dropout)
        self.deep = perceptron([factors, *layers], 0)

    def interactions(self, v: Tensor) -> Tensor:
        pooled = self.drop(pairwise_products(v))  # [B, factors]
        return self.deep(pooled)  # type: ignore[no-any-return]
