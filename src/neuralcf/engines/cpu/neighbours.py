"""Item-to-item models: a user's score for an item is a weighted sum over the user's history."""

import numpy as np

from neuralcf.arrays import Array, Codes, Floats, Lists
from neuralcf.engines.cpu.sparse import (
    Sparse,
    dense_product,
    listed_product,
    mix_rows,
    sparse_product,
    work_of,
)
from neuralcf.engines.cpu.threads import blas_threads, in_parallel, spans, weighed_spans
from neuralcf.engines.cpu.top_k import best_of
from neuralcf.engines.scorer import Scorer

_VALUES_A_JOB = 1 << 19
_STRIPE = 256


def nearest(
    users_items: Sparse,
    norms: tuple[Array, Array],
    shrink: float,
    count: int,
    threads: int,
) -> Sparse:
    """For each item i, the `count` other items j with the most `x_i . x_j / (a_i b_j + shrink)`."""
    n_items = len(norms[0])
    items_users = users_items.transposed(n_items)

    def solve(span: slice) -> Sparse:
        rows = np.arange(span.start, span.stop)
        lists, sums = sparse_product(items_users.take(rows), users_items, n_items)
        sums /= np.repeat(norms[0][span], lists.lengths) * norms[1].take(lists.codes) + shrink
        itself = Lists.of_rows(rows[:, None])
        top = best_of(sums, lists, n_items, min(count, n_items), excluded=itself)
        found = top.items >= 0
        return Sparse(Lists.of_lengths(found.sum(1), top.items[found]), top.scores[found])

    sizes = np.minimum(work_of(items_users, users_items), n_items) + count
    parts = in_parallel(solve, weighed_spans(sizes, _VALUES_A_JOB), threads)
    lists = Lists.joined([part.lists for part in parts])
    return Sparse(lists, np.concatenate([part.values for part in parts]))


def strongest(weights: Floats, count: int, threads: int) -> tuple[Array, Floats]:
    """The columns and the values of each row's `count` largest weights, of either sign."""
    size = len(weights)

    def pick(span: slice) -> Codes:
        return best_of(np.abs(weights[span]), None, size, min(count, size)).items

    columns = np.concatenate(in_parallel(pick, spans(size, _STRIPE), threads))
    return columns, np.take_along_axis(weights, columns, 1)


def gram_matrix(rows: Sparse, columns: int, threads: int) -> Floats:
    """`rows.T @ rows`."""
    flipped, gram = rows.transposed(columns), np.empty((columns, columns), np.float32)

    def fill(span: slice) -> None:
        gram[span] = dense_product(flipped.take(np.arange(span.start, span.stop)), rows, columns)

    in_parallel(fill, spans(columns, _VALUES_A_JOB // columns), threads)
    return gram


def ease_weights(gram: Floats, l2: Array, threads: int) -> Floats:
    """`I - P / diag(P)` for `P = (gram + diag(l2))^-1`. It overwrites `gram`."""
    from scipy.linalg.lapack import spotrf, spotri

    gram[np.diag_indices_from(gram)] += l2
    with blas_threads(threads):
        factor, failed = spotrf(gram.T, clean=False, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError
        inverse: Array = spotri(factor, overwrite_c=True)[0].T
    for span in spans(len(inverse), _STRIPE):  # LAPACK fills in only the lower triangle.
        corner = np.tril(inverse[span, span])
        inverse[span, span] = corner + np.tril(corner, -1).T
        inverse[span, span.stop :] = inverse[span.stop :, span].T
    inverse /= -inverse.diagonal()
    np.fill_diagonal(inverse, 0)
    return inverse


class SparseNeighbourScorer(Scorer):
    def __init__(self, histories: Sparse, similar: Sparse) -> None:
        self.histories, self.similar, self.n_items = histories, similar, similar.lists.size

    def all(self, users: Codes) -> Floats:
        return dense_product(self.histories.take(users), self.similar, self.n_items)

    def listed(self, users: Codes, items: Lists) -> Floats:
        return listed_product(self.histories.take(users), self.similar, items, self.n_items)


class DenseNeighbourScorer(Scorer):
    def __init__(self, histories: Sparse, similar: Floats) -> None:
        self.histories, self.similar, self.n_items = histories, similar, len(similar)

    def all(self, users: Codes) -> Floats:
        return mix_rows(self.histories.take(users), self.similar)

    def listed(self, users: Codes, items: Lists) -> Floats:
        scores = np.empty(len(items.codes), np.float32)
        for span in spans(len(users), _VALUES_A_JOB // self.n_items):
            some = items.take(np.arange(span.start, span.stop))
            places = slice(items.starts[span.start], items.starts[span.stop])
            scores[places] = self.all(users[span])[some.owners, some.codes]
        return scores
