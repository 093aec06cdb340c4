"""Inverting a large positive definite matrix in place, by the sweep operator on blocks.

LAPACK's own threads spin while they wait for each other, so on a busy machine they take a hundred
times as long. Here each product runs on one thread, and the result is the same on any number.
"""

from collections.abc import Callable, Iterable

import numpy as np

from neuralcf.arrays import Floats
from neuralcf.engines.cpu.threads import blas_threads, pool_of, spans

# Each block costs a pass over the matrix, and work on one thread that grows with its cube.
_SMALLEST_BLOCK = 192
_LARGEST_BLOCK = 512
_BLOCKS = 24


def invert(matrix: Floats, threads: int) -> None:
    """Replace a symmetric matrix by its inverse. Raises LinAlgError unless positive definite."""
    size = int(np.clip(len(matrix) // _BLOCKS // 32 * 32, _SMALLEST_BLOCK, _LARGEST_BLOCK))
    blocks = list(spans(len(matrix), size))
    with blas_threads(1), pool_of(threads) as pool:
        for pivot in blocks:
            _sweep(matrix, pivot, blocks, pool.map)
    for rows in blocks:  # The sweeps leave minus the inverse, in the blocks up to the diagonal.
        matrix[rows, : rows.stop] *= -1
        matrix[: rows.start, rows] = matrix[rows, : rows.start].T


def _sweep(
    matrix: Floats, pivot: slice, blocks: list[slice], map_jobs: Callable[..., Iterable[None]]
) -> None:
    """Eliminate one block of variables. Only the blocks up to the diagonal are kept current."""
    root = np.linalg.inv(np.linalg.cholesky(matrix[pivot, pivot].astype(np.float64)))
    matrix[pivot, pivot] = -root.T @ root
    root = root.astype(np.float32)
    panel = np.zeros((len(matrix), len(root)), np.float32)

    def solve(rows: slice) -> None:
        own = matrix[rows, pivot] if rows.start > pivot.start else matrix[pivot, rows].T
        np.matmul(own, root.T, out=panel[rows])
        own[:] = panel[rows] @ root

    def update(rows: slice) -> None:
        matrix[rows, : rows.stop] -= panel[rows] @ panel[: rows.stop].T

    others = [rows for rows in reversed(blocks) if rows != pivot]  # The longest jobs go first.
    list(map_jobs(solve, others))
    list(map_jobs(update, others))
