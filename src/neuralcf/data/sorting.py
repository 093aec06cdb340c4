"""Sorting the rows of a log, which takes as long as parsing them unless it is done with care."""

import numpy as np

from neuralcf.arrays import Array, Codes
from neuralcf.engines.cpu.threads import in_parallel, spans, usable_cores

_ROWS_A_JOB = 1 << 16  # Their temporary arrays stay in cache.


def sort_rows(users: Codes, items: Codes, *others: Array) -> list[Array]:
    """The columns, sorted by user, by item, and then by the others from the last to the first."""
    user_bits, item_bits = (int(codes.max(initial=0)).bit_length() for codes in (users, items))
    row_bits = len(users).bit_length() if others else 0
    # With each row's number in its key's low bits, `sort` does what `argsort` does more slowly.
    row_bits *= user_bits + item_bits + row_bits <= 64
    keys, jobs = np.empty(len(users), np.uint64), list(spans(len(users), _ROWS_A_JOB))
    columns = [np.empty_like(column) for column in (users, items, *others)]

    def pack(span: slice) -> None:
        pairs = users[span].astype(np.uint64) << item_bits | items[span].astype(np.uint64)
        rows = np.arange(span.start, span.stop, dtype=np.uint64)
        keys[span] = pairs << row_bits | rows if row_bits else pairs

    def unpack(span: slice) -> Array:
        """Returns the rows whose pair is that of the row before."""
        pairs = keys[span] >> row_bits
        columns[0][span], columns[1][span] = pairs >> item_bits, pairs & (1 << item_bits) - 1
        rows = (keys[span] & (1 << row_bits) - 1).view(np.int64) if order is None else order[span]
        for column, source in zip(columns[2:], others, strict=True):
            source.take(rows, out=column[span], mode="clip")
        pairs = keys[max(0, span.start - 1) : span.stop] >> row_bits
        return max(1, span.start) + np.flatnonzero(pairs[1:] == pairs[:-1])

    in_parallel(pack, jobs, usable_cores())
    order = np.argsort(keys) if others and not row_bits else None
    keys.sort()
    repeats = in_parallel(unpack, jobs, usable_cores())
    if others and any(map(len, repeats)):
        _settle_ties(columns[2:], np.concatenate(repeats))
    return columns


def _settle_ties(columns: list[Array], repeats: Array) -> None:
    begins = np.diff(repeats, prepend=-2) > 1
    rows = np.insert(repeats, np.flatnonzero(begins), repeats[begins] - 1)
    runs = np.cumsum(np.insert(np.zeros(len(repeats), bool), np.flatnonzero(begins), True))
    order = rows[np.lexsort([*(column[rows] for column in columns), runs])]
    for column in columns:
        column[rows] = column[order]
