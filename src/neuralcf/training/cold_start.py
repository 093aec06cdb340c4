"""Initial embeddings for an update's new ids.

A new user starts at the mean of the old users who share their items, and a new item likewise. From
zero, an update's few passes leave new items rarely recommended, and an MLP's new users with poor
lists.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from neuralcf.arrays import Codes, Floats, bincount
from neuralcf.training.delta import Delta

_NEIGHBOURS = 32  # About this many are drawn for each shared id, which bounds the cost.


def start_among_peers(
    tables: Iterable[Floats], side: str, delta: Delta, random: np.random.Generator
) -> None:
    """Fill in each table's rows for the new ids of one side, `"user"` or `"item"`, in place."""
    before = delta.before
    after = delta.after
    if side == "user":
        old = before.n_users
        size = after.n_users
        n_shared = after.n_items
    else:
        old = before.n_items
        size = after.n_items
        n_shared = after.n_users
    if size == old:
        return
    users, items = after.seen.rows, after.seen.indices
    own, shared = (users, items) if side == "user" else (items, users)
    is_new = own >= old
    shared_by_new = shared[is_new]
    chances = np.zeros(n_shared, np.float32)
    chances[shared_by_new] = _NEIGHBOURS / bincount(shared, n_shared)[shared_by_new]
    is_neighbour = (random.random(len(own), np.float32) < chances[shared]) & ~is_new
    to_new = _means(own[is_new] - old, shared_by_new, (size - old, n_shared))
    to_shared = _means(shared[is_neighbour], own[is_neighbour], (n_shared, old))
    for table in tables:
        means = to_new @ (to_shared @ table[:old].reshape(old, -1))
        table[old:] = means.reshape(table[old:].shape)


def _means(rows: Codes, columns: Codes, shape: tuple[int, int]) -> Any:
    """Return a sparse matrix whose product with a table averages each row's listed columns."""
    from scipy.sparse import coo_array

    shares = np.float32(1) / bincount(rows, shape[0]).astype(np.float32)[rows]
    return coo_array((shares, (rows, columns)), shape)
