"""Dealing rows out into piles, each small enough to be sorted within the cache."""

from neuralcf.arrays import Array, Codes, Offsets
from neuralcf.engines.cpu.compiling import kernel
from neuralcf.engines.cpu.simd.memory import address


@kernel
def radix_partition(
    column: Array, users: Codes, shift: int, next_place: Offsets, out: Array
) -> None:
    """Each value goes to the pile `users >> shift`, whose start in `out` is given."""
    places, piles = address(next_place), address(out)
    for row in range(len(users)):
        pile = address(users)[row] >> shift
        piles[places[pile]] = address(column)[row]
        places[pile] += 1
