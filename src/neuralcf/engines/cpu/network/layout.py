"""Where each named weight lies in the padded arrays that the kernels work on.

Padding starts at zero and gets no gradient, so it never changes a result.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np

from neuralcf.arrays import Array, Floats
from neuralcf.engines.cpu.network.tower import MASK_OFFSETS, Tower
from neuralcf.engines.cpu.simd.memory import LINE, padded, row_stride
from neuralcf.engines.cpu.simd.vector import WIDTH
from neuralcf.engines.network import ACTIVATIONS, Network, Recipe

Place: TypeAlias = tuple[str, Array, Any]
"""A weight's name, and the array and index at which it lies."""

LAYER = np.dtype(
    [
        ("inputs", "i8"),  # Widths with their padding.
        ("outputs", "i8"),
        ("depth", "i8"),  # The inputs up to the last that is not padding.
        ("inputs_at", "i8"),  # Columns of an example's row.
        ("outputs_at", "i8"),
        ("weights_at", "i8"),  # Places in the array of weights.
        ("stride", "i8"),
        ("bias_at", "i8"),
        ("transposed_at", "i8"),
        ("transposed_stride", "i8"),
        ("l2", "f8"),
    ]
)


class TowerLayout:
    """The memory layout of a tower, from which `self.tower` is made for the kernels.

    `bypass` and `inputs` are masks of their padded columns, true where a column is trained.
    """

    def __init__(
        self,
        bypass: Array,
        inputs: Array,
        hidden: Sequence[int],
        activation: str,
        recipe: Recipe,
        random: np.random.Generator,
    ) -> None:
        self.used = [inputs, *(used_columns(width) for width in hidden)]
        widths = [len(used) for used in self.used]
        *columns, row_width = accumulate(reversed(widths), initial=len(bypass))
        columns.reverse()
        trainable = np.concatenate([bypass, self.used[-1]]).astype(np.float32)
        size = padded(len(trainable) + WIDTH, LINE)
        self.transposed_size = 0
        layers = np.zeros(len(hidden), LAYER)
        for number, (ins, outs) in enumerate(pairwise(widths)):
            bias_at = size + ins * row_stride(outs)
            layer = layers[number]
            layer["inputs"] = ins
            layer["outputs"] = outs
            layer["depth"] = np.flatnonzero(self.used[number])[-1] + 1
            layer["inputs_at"] = columns[number]
            layer["outputs_at"] = columns[number + 1]
            layer["weights_at"] = size
            layer["stride"] = row_stride(outs)
            layer["bias_at"] = bias_at
            layer["transposed_at"] = self.transposed_size
            layer["transposed_stride"] = row_stride(ins)
            layer["l2"] = recipe.hidden_l2[number] if recipe.hidden_l2 else 0.0
            size = padded(bias_at + outs, LINE)
            self.transposed_size += padded(outs * row_stride(ins), LINE)
        keep = np.float32(1 - recipe.dropout)
        masks = (random.random(MASK_OFFSETS + row_width) < keep) / keep
        self.tower = Tower(
            layers=layers,
            activation=ACTIVATIONS.index(activation),
            stride=row_stride(row_width),
            inputs_at=columns[0],
            top=len(trainable),
            trainable=trainable,
            size=size,
            keep=keep,
            masks=masks.astype(np.float32),
        )

    def places(self, flat: Floats) -> Iterator[Place]:
        """Yield where each of the tower's weights lies in the flat array."""
        for number, layer in enumerate(self.tower.layers, 1):
            matrix = flat[layer["weights_at"] : layer["bias_at"]].reshape(-1, layer["stride"])
            ins, outs = map(np.flatnonzero, self.used[number - 1 : number + 1])
            yield f"hidden{number}_weight", matrix, np.ix_(ins, outs)
            yield f"hidden{number}_bias", flat, layer["bias_at"] + outs
        if self.tower.trainable.any():
            yield "output_weight", flat, np.flatnonzero(self.tower.trainable)
        yield "output_bias", flat, [self.tower.top]


class EmbeddingLayout:
    """The memory layout of a row of embeddings: `[product factors | tower embedding]`.

    Biases are part of the product: a user has `[factors, bias, 1]` and an item
    `[factors, 1, bias]`.
    """

    def __init__(self, network: Network) -> None:
        self.network = network
        self.product = padded(network.factors + (2 if network.biases else 0), WIDTH)
        self.half = padded(network.halves[0], WIDTH)
        self.tower_at = 0 if network.shared else self.product
        self.width = self.tower_at + self.half if network.layers else self.product

    def tower_layout(self, recipe: Recipe, random: np.random.Generator) -> TowerLayout:
        """Return the layout of the tower that reads these embeddings."""
        network = self.network
        bypass = np.arange(self.product) < (0 if network.plain_sum else network.factors)
        inputs = np.concatenate([np.arange(self.half) < half for half in network.halves])
        return TowerLayout(bypass, inputs, network.layers[1:], network.activation, recipe, random)

    def places(self, users: Floats, items: Floats) -> Iterator[Place]:
        """Yield where each user weight and each item weight lies in the two tables."""
        network = self.network
        for number, (side, rows) in enumerate([("user", users), ("item", items)]):
            if network.factors:
                yield f"{side}_factors", rows, np.s_[:, : network.factors]
            if network.layers and not network.shared:
                end = self.tower_at + network.halves[number]
                yield f"{side}_embeddings", rows, np.s_[:, self.tower_at : end]
            if network.biases:
                yield f"{side}_bias", rows, np.s_[:, network.factors + number]

    def write_constants(self, users: Floats, items: Floats, tower_weights: Floats) -> None:
        """Write the fixed ones that add up MF's products and carry the biases."""
        network = self.network
        if network.plain_sum:
            tower_weights[..., : network.factors] = 1
        if network.biases:
            users[:, network.factors + 1] = items[:, network.factors] = 1
            tower_weights[..., network.factors : network.factors + 2] = 1

    def column_rules(self, recipe: Recipe) -> tuple[Floats, Floats]:
        """Return each column's trainable mask and its L2, in a row for users and one for items."""
        trainable = np.zeros((2, self.width), np.float32)
        for _, row, index in self.places(trainable[:1], trainable[1:]):
            row[index] = 1
        in_product = np.arange(self.width) < self.product
        l2 = [np.where(in_product, *side) for side in (recipe.user_l2, recipe.item_l2)]
        return trainable, (trainable * l2).astype(np.float32)


def used_columns(width: int) -> Array:
    """Return the mask of the real columns when `width` is padded to whole vectors."""
    return np.arange(padded(width, WIDTH)) < width
