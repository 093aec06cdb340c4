"""What the fused step can train, and the sizes that suit it. This module loads without PyTorch."""

from itertools import pairwise

from neuralcf.engines.network import Network, Recipe
from neuralcf.engines.triton.layout import Plan, tile_for

_MOST_LAYERS, WIDEST = 8, 256
_NARROW_UNITS, _NARROW_WEIGHTS = 256, 12_288
_NARROW_TILE, _WIDE_ROWS = 8192, 32
WIDE_TILE = 128, 64, 32, 4, 3
"""The rows, columns and depth of a tile of a wide layer's product, its warps and its stages."""

_CPU_BATCH, _CPU_RATE = 256, 0.001
# On MovieLens-1M, 2,400 steps an epoch validate as well as the CPU's 19,000, and 1,200 do not.
_STEPS_AN_EPOCH, _LARGEST_BATCH = 2000, 65_536


def fits(network: Network, recipe: Recipe) -> bool:
    """Whether the fused step can train this, in the shared memory that every supported GPU has."""
    if recipe.dense_updates or (recipe.dropout and network.hidden):
        return False
    return len(network.layers) <= _MOST_LAYERS and max([network.factors, *network.layers]) <= WIDEST


def is_wide(plan: Plan) -> bool:
    """A narrow tower's values and matrices are few enough for each program to hold."""
    weights = sum(inputs * outputs for inputs, outputs in pairwise(plan.tiles))
    return sum(plan.tiles) > _NARROW_UNITS or weights > _NARROW_WEIGHTS


def rows_a_program(plan: Plan, scored: int) -> int:
    """A small batch is cut finely, to keep more cores busy."""
    most = _WIDE_ROWS if is_wide(plan) else 128
    widest = max(*plan.tiles[-is_wide(plan) :], plan.factor_tile)
    return min(tile_for(scored // 128), most, _NARROW_TILE // widest)


def default_batch_and_rate(positives: int, negatives: int = 4) -> tuple[int, float]:
    """For Adam: the largest batch that leaves an epoch 2,000 steps, and a rate raised to match."""
    rows = max(_CPU_BATCH, positives * (1 + negatives) // _STEPS_AN_EPOCH)
    batch = min(1 << rows.bit_length() - 1, _LARGEST_BATCH)
    return batch, float(f"{_CPU_RATE * (batch / _CPU_BATCH) ** (1 / 3):.2g}")
