"""Where each named weight lies in the one table that the kernels work on.

The table's first rows hold the tower, laid flat. Then come the users' rows and the items', each
`[product factors | tower embedding | bias]`. Padding starts at zero and gets no gradient.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from neuralcf.arrays import Array
from neuralcf.engines.network import Network, Recipe

_SMALLEST_TILE = 16  # `tl.dot` takes nothing smaller.
_VECTOR = 4  # Floats in one load, store or atomic addition.


def tile_for(width: int) -> int:
    """Return the smallest tile that holds `width`. Triton's tiles are powers of two."""
    return max(_SMALLEST_TILE, 1 << (width - 1).bit_length())


def _padded(width: int, multiple: int = _VECTOR) -> int:
    return width + -width % multiple


class Plan(NamedTuple):
    """The layout and the settings that the kernels are compiled for."""

    width: int
    """The floats in a row of the table."""
    factors: int
    factor_tile: int
    half: int
    """The columns of a tower embedding."""
    half_at: int
    bias_at: int
    """The column of a user's or an item's bias, or 0 without biases."""
    depth: int
    units: tuple[int, ...]
    """The width of the tower's input and of each hidden layer; `tiles` has them padded."""
    tiles: tuple[int, ...]
    layers_at: tuple[int, ...]
    """Each hidden layer's matrix and then its bias; last, the output's weights on the tower."""
    product_at: int
    """The output's weights on the product branch. Its bias follows."""
    plain_sum: bool
    activation: str
    loss: str
    output: str
    penalised: bool

    @classmethod
    def of(cls, network: Network, recipe: Recipe) -> "Plan":
        """Lay out a network and its recipe."""
        factors = _padded(network.factors)
        half = _padded(network.halves[0])
        half_at = 0 if network.shared else factors
        end = max(factors, half_at + half)
        # The user's half and the item's each fill half of the input's tile.
        tiles = tile_for(2 * half), *map(tile_for, network.layers[1:])
        layers_at = tuple(accumulate(((a + 1) * b for a, b in pairwise(tiles)), initial=0))
        return cls(
            width=_padded(end + 1 if network.biases else end, 2 * _VECTOR),
            factors=factors,
            factor_tile=tile_for(factors),
            half=half,
            half_at=half_at,
            bias_at=end if network.biases else 0,
            depth=len(network.hidden),
            units=network.layers or (0,),
            tiles=tiles,
            layers_at=layers_at,
            product_at=layers_at[-1] + tiles[-1],
            plain_sum=network.plain_sum,
            activation=network.activation,
            loss=recipe.loss,
            output=recipe.output,
            penalised=any([*recipe.user_l2, *recipe.item_l2]),
        )

    def tower_rows(self) -> int:
        """Return how many of the table's first rows hold the tower."""
        return (self.product_at + self.factor_tile) // self.width + 1

    def matrix(self, layer: int) -> slice:
        """Return where a hidden layer's matrix lies in the flat table, counting layers from 0."""
        first = self.layers_at[layer]
        return slice(first, first + self.tiles[layer] * self.tiles[layer + 1])


def places(
    network: Network, plan: Plan, n_users: int, table: Array
) -> Iterator[tuple[str, Array, Any]]:
    """Yield each weight's name, and the view of `table` and the index at which it lies."""
    tower, users, items = np.split(table, [plan.tower_rows(), plan.tower_rows() + n_users])
    for side, rows, half in zip(("user", "item"), (users, items), network.halves, strict=True):
        if network.factors:
            yield f"{side}_factors", rows, np.s_[:, : network.factors]
        if network.layers and not network.shared:
            yield f"{side}_embeddings", rows, np.s_[:, plan.half_at : plan.half_at + half]
        if network.biases:
            yield f"{side}_bias", rows, np.s_[:, plan.bias_at]
    flat = tower.reshape(-1)
    user_half, item_half = map(np.arange, network.halves)
    used = np.concatenate([user_half, plan.tiles[0] // 2 + item_half])
    for layer, name in enumerate(network.hidden):
        span = plan.matrix(layer)
        inputs = used
        used = np.arange(network.layers[layer + 1])
        yield f"{name}_weight", flat[span].reshape(plan.tiles[layer], -1), np.ix_(inputs, used)
        yield f"{name}_bias", flat, span.stop + used
    if not network.plain_sum:
        product = plan.product_at + np.arange(network.factors)
        yield "output_weight", flat, np.concatenate([product, plan.layers_at[-1] + used])
    yield "output_bias", flat, [plan.product_at + plan.factor_tile]
