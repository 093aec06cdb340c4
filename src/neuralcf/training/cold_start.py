"""Where an update's new ids start: a new user amid the old users of the same items, and vice versa.

From zero, a few gentle passes leave new items rarely listed, and a tower's new users astray.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from neuralcf.arrays import Codes, Floats, bincount
from neuralcf.training.delta import Delta

_PEERS = 32  # About this many are drawn for each shared id, so that a large log costs little.


def start_among_peers(
    tables: Iterable[Floats], side: str, delta: Delta, random: np.random.Generator
) -> None:
    """Fill in the rows of the new ids of one side, `"user"` or `"item"`."""
    before, after = delta.before, delta.after
    old, size, n_shared = (
        (before.n_users, after.n_users, after.n_items)
        if side == "user"
        else (before.n_items, after.n_items, after.n_users)
    )
    if size == old:
        return
    users, items = after.seen.rows, after.seen.indices
    own, shared = (users, items) if side == "user" else (items, users)
    is_new = own >= old
    theirs = shared[is_new]
    chances = np.zeros(n_shared, np.float32)
    chances[theirs] = _PEERS / bincount(shared, n_shared)[theirs]
    is_peer = (random.random(len(own), np.float32) < chances[shared]) & ~is_new
    to_new = _means(own[is_new] - old, theirs, (size - old, n_shared))
    to_shared = _means(shared[is_peer], own[is_peer], (n_shared, old))
    for table in tables:
        means = to_new @ (to_shared @ table[:old].reshape(old, -1))
        table[old:] = means.reshape(table[old:].shape)


def _means(rows: Codes, columns: Codes, shape: tuple[int, int]) -> Any:
    """The matrix that gives each row the mean of its columns."""
    from scipy.sparse import coo_array

    shares = np.float32(1) / bincount(rows, shape[0]).astype(np.float32)[rows]
    return coo_array((shares, (rows, columns)), shape)
