"""Radix partitioning of rows by user, into buckets small enough to be sorted in the cache."""

from neuralcf.arrays import Array, Codes, Offsets
from neuralcf.engines.cpu.compiling import kernel
from neuralcf.engines.cpu.simd.memory import address


@kernel
def radix_partition(
    column: Array, users: Codes, shift: int, next_position: Offsets, out: Array
) -> None:
    """Copy each value of `column` to the bucket `users >> shift` of `out`, keeping their order.

    `next_position` holds each bucket's start in `out`, and is advanced to its end.
    """
    positions = address(next_position)
    values = address(out)
    for row in range(len(users)):
        bucket = address(users)[row] >> shift
        values[positions[bucket]] = address(column)[row]
        positions[bucket] += 1
