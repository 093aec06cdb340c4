"""Learning item-to-item weights: nearest neighbours, and EASE's solve."""

import numpy as np

from neuralcf.arrays import CSR, Array, Codes, Floats, popularity
from neuralcf.engines.cpu.neighbours.inverse import invert
from neuralcf.engines.cpu.neighbours.patching import EVERY_ROW, Section
from neuralcf.engines.cpu.ranking.top_k import best_of
from neuralcf.engines.cpu.sparse import (
    Sparse,
    dense_product,
    multiplications_per_row,
    sparse_product,
)
from neuralcf.engines.cpu.threads import in_parallel, spans, weighted_spans

# A job's sums take 2 MB, and stay in the cache.
_VALUES_PER_JOB = 1 << 19
# Rows of a dense item-to-item matrix that are copied at a time, which bounds the extra memory.
_STRIPE = 256
# A walk from item to user to item is damped by these powers of the three nodes' degrees, as in
# RP3beta, so that heavy users and popular items do not dominate it.
_USER_EXPONENT = 0.8
_SOURCE_EXPONENT = 0.6
_TARGET_EXPONENT = 0.3
# The neighbours kept for an item, unless all items' together would pass `_MAX_NEIGHBOURS` (800 MB).
_WALK_NEIGHBOURS = 300
_MAX_NEIGHBOURS = 100_000_000


def nearest(
    users_items: Sparse,
    norms: tuple[Array, Array],
    shrink: float,
    count: int,
    threads: int,
    section: Section = EVERY_ROW,
) -> Sparse:
    """Return each item i's `count` nearest other items j by `x_i . x_j / (a_i b_j + shrink)`.

    `x_i` is a column of `users_items`, and `norms` is (a, b).
    """
    n_items = len(norms[0])
    items = section.items_among(n_items)
    items_users = section.of_transpose(users_items, n_items)
    own, other = norms if section.floors is None else norms[::-1]

    def solve(span: slice) -> Sparse:
        rows = items_users.take(np.arange(span.start, span.stop))
        lists, sums = sparse_product(rows, users_items, n_items)
        sums /= np.repeat(own[items[span]], lists.lengths) * other.take(lists.indices) + shrink
        itself = CSR.of_rows(items[span, None])
        return section.kept(Sparse(lists, sums), n_items, count, excluded=itself)

    sizes = np.minimum(multiplications_per_row(items_users, users_items), n_items) + count
    return Sparse.joined(in_parallel(solve, weighted_spans(sizes, _VALUES_PER_JOB), threads))


def walk_neighbours(
    seen: CSR, n_items: int, shrink: float, count: int, threads: int, section: Section = EVERY_ROW
) -> Sparse:
    """Return the items that a damped random walk from each item most often reaches."""
    counts = np.maximum(popularity(seen, n_items), 1)
    by_user = np.maximum(seen.lengths, 1)
    rows = Sparse(
        seen, np.repeat((by_user ** (-_USER_EXPONENT / 2)).astype(np.float32), seen.lengths)
    )
    norms = counts**_SOURCE_EXPONENT, counts**_TARGET_EXPONENT
    return nearest(rows, norms, shrink, count, threads, section)


def walk_size(n_items: int) -> int:
    """Return how many neighbours of each item to keep for candidate generation."""
    return min(_WALK_NEIGHBOURS, _MAX_NEIGHBOURS // n_items + 1)


def strongest(weights: Floats, count: int, threads: int) -> tuple[Array, Floats]:
    """Return the columns and the values of each row's `count` weights of largest magnitude."""
    size = len(weights)

    def pick(span: slice) -> Codes:
        return best_of(np.abs(weights[span]), None, size, min(count, size)).items

    columns = np.concatenate(in_parallel(pick, spans(size, _STRIPE), threads))
    return columns, np.take_along_axis(weights, columns, 1)


def gram_matrix(rows: Sparse, columns: int, threads: int) -> Floats:
    """Return `rows.T @ rows` as a dense array."""
    transposed = rows.transposed(columns)
    gram = np.empty((columns, columns), np.float32)

    def fill(span: slice) -> None:
        gram[span] = dense_product(transposed.take(np.arange(span.start, span.stop)), rows, columns)

    in_parallel(fill, spans(columns, _VALUES_PER_JOB // columns), threads)
    return gram


def ease_weights(gram: Floats, l2: Array, threads: int) -> Floats:
    """Return EASE's `I - P / diag(P)` for `P = (gram + diag(l2))^-1`. It overwrites `gram`."""
    gram[np.diag_indices_from(gram)] += l2
    invert(gram, threads)
    gram /= -gram.diagonal()
    np.fill_diagonal(gram, 0)
    return gram
