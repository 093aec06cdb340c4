"""Sorting the rows of a log, which takes as long as parsing them unless it is done with care."""

from itertools import pairwise

import numpy as np

from neuralcf.arrays import Array, Codes, bincount
from neuralcf.engines.cpu.threads import in_parallel, usable_cores

_ROWS_A_PILE, _FEWEST_PILES = 1 << 16, 8


def sort_rows(users: Codes, items: Codes, *others: Array) -> list[Array]:
    """The columns, sorted by user, by item, and then by the others from the last to the first."""
    users = np.ascontiguousarray(users)
    given = [users, items, *others]
    if len(users) < _ROWS_A_PILE * _FEWEST_PILES:
        return _sorted(*given)
    from neuralcf.engines.cpu.partition import radix_partition

    last_user, threads = int(users.max()), usable_cores()
    shift = (last_user * _ROWS_A_PILE // len(users) // 2).bit_length()
    sizes = np.add.reduceat(bincount(users, last_user + 1), np.arange(0, last_user + 1, 1 << shift))
    starts = np.append(0, np.cumsum(sizes))

    def dealt(column: Array) -> Array:
        bits = np.ascontiguousarray(column).view(f"i{column.itemsize}")
        radix_partition(bits, users, shift, starts.copy(), out := np.empty_like(bits))
        return out.view(column.dtype)

    def sort(pile: slice) -> None:
        in_order = _sorted(*(column[pile] for column in columns))
        for column, values in zip(columns, in_order, strict=True):
            column[pile] = values

    columns = in_parallel(dealt, given[::-1], threads)[::-1]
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
        _settle_ties(columns[2:], repeats)
    return columns


def _settle_ties(columns: list[Array], repeats: Array) -> None:
    """`repeats` are the rows whose pair is that of the row before. Only those are sorted."""
    begins = np.diff(repeats, prepend=-2) > 1
    rows = np.insert(repeats, np.flatnonzero(begins), repeats[begins] - 1)
    runs = np.cumsum(np.insert(np.zeros(len(repeats), bool), np.flatnonzero(begins), True))
    if all((np.diff(runs) | (one[rows[1:]] >= one[rows[:-1]])).all() for one in columns):
        return  # As in a log that was written in the order of time.
    order = rows[np.lexsort([*(column[rows] for column in columns), runs])]
    for column in columns:
        column[rows] = column[order]
