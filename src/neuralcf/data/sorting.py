"""Sorting the rows of a log, which takes as long as parsing them unless it is done with care."""

from itertools import pairwise

import numpy as np

from neuralcf.arrays import Array, Codes, bincount
from neuralcf.engines.cpu.threads import in_parallel, usable_cores

_ROWS_PER_PARTITION = 1 << 16  # So that a partition is sorted within the cache.
_MIN_PARTITIONS = 8


def sort_rows(users: Codes, items: Codes, *others: Array) -> list[Array]:
    """Return the columns sorted by user, by item, and then by the others from last to first."""
    users = np.ascontiguousarray(users)
    given = [users, items, *others]
    if len(users) < _ROWS_PER_PARTITION * _MIN_PARTITIONS:
        return _sorted(*given)
    from neuralcf.engines.cpu.partition import radix_partition

    last_user, threads = int(users.max()), usable_cores()
    shift = (last_user * _ROWS_PER_PARTITION // len(users) // 2).bit_length()
    sizes = np.add.reduceat(bincount(users, last_user + 1), np.arange(0, last_user + 1, 1 << shift))
    starts = np.append(0, np.cumsum(sizes))

    def partitioned(column: Array) -> Array:
        bits = np.ascontiguousarray(column).view(f"i{column.itemsize}")
        radix_partition(bits, users, shift, starts.copy(), out := np.empty_like(bits))
        return out.view(column.dtype)

    def sort(partition: slice) -> None:
        in_order = _sorted(*(column[partition] for column in columns))
        for column, values in zip(columns, in_order, strict=True):
            column[partition] = values

    columns = in_parallel(partitioned, given[::-1], threads)[::-1]
    in_parallel(sort, (slice(*ends) for ends in pairwise(np.unique(starts))), threads)
    return columns


def _sorted(users: Array, items: Array, *others: Array) -> list[Array]:
    item_bits, row_bits = int(items.max(initial=0)).bit_length(), len(users).bit_length()
    pairs = (users - users.min(initial=users.max(initial=0))).astype(np.int64) << item_bits | items
    if int(pairs.max(initial=0)).bit_length() + row_bits < 64:
        # With each row's number in its key's low bits, `sort` does what `argsort` does more slowly.
        order = np.sort(pairs << row_bits | np.arange(len(users))) & (1 << row_bits) - 1
    else:
        order = np.argsort(pairs)
    pairs, *columns = (column.take(order) for column in (pairs, users, items, *others))
    if others and len(repeats := 1 + np.flatnonzero(pairs[1:] == pairs[:-1])):
        _sort_ties(columns[2:], repeats)
    return columns


def _sort_ties(columns: list[Array], repeats: Array) -> None:
    """Sort, in place, each run of rows of one pair. `repeats` are all but its first row."""
    begins = np.diff(repeats, prepend=-2) > 1
    rows = np.insert(repeats, np.flatnonzero(begins), repeats[begins] - 1)
    runs = np.cumsum(np.insert(np.zeros(len(repeats), bool), np.flatnonzero(begins), True))
    if all((np.diff(runs) | (one[rows[1:]] >= one[rows[:-1]])).all() for one in columns):
        return  # As in a log that was written in the order of time.
    order = rows[np.lexsort([*(column[rows] for column in columns), runs])]
    for column in columns:
        column[rows] = column[order]
