"""The architecture and the training settings of an NCF network, which all engines share."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from neuralcf.arrays import Floats, Weights

ACTIVATIONS = ("relu", "tanh", "sigmoid")
OUTPUTS = ("logistic", "probit", "identity")
OPTIMIZERS = ("adam", "adagrad", "rmsprop", "sgd")

# The optimisers' customary constants. Adam's are beta1 and beta2 of Kingma and Ba (2015).
ADAM_DECAYS = (0.9, 0.999)
RMSPROP_DECAY = 0.9
EPSILON = 1e-8


@dataclass(frozen=True)
class Network:
    """The architecture of MF, GMF, MLP or NeuMF: a product branch, a tower (MLP), or both."""

    factors: int = 0
    """The width of the product branch; 0 for none."""
    layers: tuple[int, ...] = ()
    """The width of the tower's input, then of each hidden layer; empty for no tower."""
    activation: str = "relu"
    shared: bool = False
    """The tower reads the product branch's embeddings."""
    plain_sum: bool = False
    """Products are added up with no weights, as in matrix factorisation."""
    biases: bool = False
    """Each user and each item adds a number of its own to the score."""

    @property
    def hidden(self) -> list[str]:
        """The names of the hidden layers, which prefix their weights' names."""
        return [f"hidden{number}" for number in range(1, len(self.layers))]

    @property
    def halves(self) -> tuple[int, int]:
        """The widths of the user's and of the item's part of the tower's input."""
        width = self.layers[0] if self.layers else 0
        return width - width // 2, width // 2

    def widths(self, side: str) -> dict[str, int]:
        """Return the width of each weight that has a row per user, or per item, as `side` says."""
        shapes = self.shapes(1, 1).items()
        return {name: math.prod(shape) for name, shape in shapes if name.startswith(side)}

    def joined(self, side: str, weights: Weights) -> Floats:
        """Return all weights of the `side` "user" or "item" as the columns of one table."""
        return np.column_stack([weights[name] for name in self.widths(side)])

    def split(self, side: str, rows: Floats) -> Weights:
        """Split a table from `joined` back into named weights."""
        widths = self.widths(side)
        shapes = self.shapes(len(rows), len(rows))
        blocks = np.hsplit(rows, np.cumsum(list(widths.values()))[:-1])
        return {n: block.reshape(shapes[n]).copy() for n, block in zip(widths, blocks, strict=True)}

    def shapes(self, n_users: int, n_items: int) -> dict[str, tuple[int, ...]]:
        """Return the shape of every weight, by name."""
        shapes: dict[str, tuple[int, ...]] = {}
        for side, size, half in zip(("user", "item"), (n_users, n_items), self.halves, strict=True):
            if self.factors:
                shapes[f"{side}_factors"] = (size, self.factors)
            if self.layers and not self.shared:
                shapes[f"{side}_embeddings"] = (size, half)
            if self.biases:
                shapes[f"{side}_bias"] = (size,)
        for name, (inputs, outputs) in zip(self.hidden, pairwise(self.layers), strict=True):
            shapes[f"{name}_weight"] = (inputs, outputs)
            shapes[f"{name}_bias"] = (outputs,)
        if not self.plain_sum:
            shapes["output_weight"] = (self.factors + sum(self.layers[-1:]),)
        return shapes | {"output_bias": (1,)}

    def initial_weights(
        self, n_users: int, n_items: int, std: float, random: np.random.Generator
    ) -> Weights:
        """Return Gaussian embeddings, Glorot hidden layers and a LeCun output, as in the paper."""
        weights = {}
        for name, shape in self.shapes(n_users, n_items).items():
            if name.endswith("_bias"):
                weights[name] = np.zeros(shape, np.float32)
            elif name.endswith("_weight"):
                limit = np.sqrt((3 if name == "output_weight" else 6) / sum(shape))
                weights[name] = random.uniform(-limit, limit, shape).astype(np.float32)
            else:
                weights[name] = random.standard_normal(shape, np.float32) * np.float32(std)
        return weights


@dataclass(frozen=True)
class Recipe:
    """The loss, the sampling and the optimiser. `engines.torch.objective` defines the losses."""

    loss: str = "log"
    output: str = "logistic"
    negatives: int = 4
    unseen_negatives: bool = True
    """Negatives are drawn from the items that the user lacks, and not from all items."""
    batch_size: int = 256
    optimizer: str = "adam"
    learning_rate: float = 0.001
    dropout: float = 0.0
    user_l2: tuple[float, float] = (0.0, 0.0)
    """On a user's product factors and bias, and on its tower embedding."""
    item_l2: tuple[float, float] = (0.0, 0.0)
    hidden_l2: tuple[float, ...] = ()
    dense_updates: bool = False
    """Every embedding row takes part in every step, not only the rows of the batch."""

    @property
    def passes(self) -> int:
        """The samples in an epoch for each positive. A BPR sample includes its positive."""
        return self.negatives if self.loss == "bpr" else self.negatives + 1

    @property
    def samples_per_batch(self) -> int:
        """`batch_size` counts the pairs that are scored, and a BPR sample has two."""
        return max(1, self.batch_size // 2 if self.loss == "bpr" else self.batch_size)
