"""Products of small matrices, at sizes where a call into BLAS costs as much as the work."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import Floats
from neuralcf.engines.cpu.compiling import compiled, inlined, kernel
from neuralcf.engines.cpu.simd.memory import Pointer, address, aligned, integer, padded
from neuralcf.engines.cpu.simd.vector import (
    WIDTH,
    at_least,
    interleave,
    load,
    registers,
    splat,
    store,
    total,
)

NO_FLOOR = np.float32(-np.inf)
_ROWS_IN_CACHE = 96
_SHUFFLES = int(math.log2(WIDTH))


class Matrix(NamedTuple):
    """The value in row r and column c is `data[r * down + c * across]`."""

    data: Pointer
    down: int
    across: int


@inlined
def by_rows(data: Pointer, stride: int) -> Matrix:
    return Matrix(data, integer(stride), integer(1))


@inlined
def flipped(matrix: Matrix) -> Matrix:
    return Matrix(matrix.data, matrix.across, matrix.down)


@inlined
def zeros_like(matrix: Matrix) -> Matrix:
    """What to pass as `start` for a product that is added to nothing."""
    return Matrix(matrix.data, integer(0), integer(0))


class _Product(NamedTuple):
    out: Matrix
    left: Matrix
    right: Matrix
    start: Matrix
    depth: int
    floor: np.float32


def _strip(rows: int, vectors: int) -> Callable[[_Product, int, int, int], None]:
    """Make the function that fills a strip of a product, in tiles that stay in registers."""
    size = rows * vectors

    @inlined
    def fill(job: _Product, first: int, end: int, column: int) -> None:
        out, left, right, start, depth, floor = job
        sums = registers(size)
        for top in range(first, end, rows):
            # A tile that overhangs the end does the last row again.
            for r in range(rows):
                row = start.data + min(top + r, end - 1) * start.down + column
                for v in range(vectors):
                    sums[r * vectors + v] = load(row + v * WIDTH) if start.across else splat(0.0)
            for k in range(depth):
                for r in range(rows):
                    factor = splat(left.data[min(top + r, end - 1) * left.down + k * left.across])
                    for v in range(vectors):
                        term = factor * load(right.data + k * right.down + column + v * WIDTH)
                        sums[r * vectors + v] = sums[r * vectors + v] + term
            for r in range(rows):
                row = out.data + min(top + r, end - 1) * out.down + column
                for v in range(vectors):
                    store(row + v * WIDTH, at_least(sums[r * vectors + v], floor))

    return fill


# Twelve sums, their operands and nothing else fit AVX2's sixteen registers.
_strip_4x3, _strip_6x2, _strip_4x2 = _strip(4, 3), _strip(6, 2), _strip(4, 2)
_strip_8x1, _strip_1x6 = _strip(8, 1), _strip(1, 6)


@compiled
def multiply(
    out: Matrix,
    left: Matrix,
    right: Matrix,
    shape: tuple[int, int, int],
    start: Matrix,
    floor: np.float32,
) -> None:
    """out = max(start + left @ right, floor), for `shape` = (rows, depth, columns).

    Only `left` may be flipped, and `columns` is a whole number of vectors.
    """
    rows, depth, columns = shape
    job = _Product(out, left, right, start, depth, floor)
    in_sixes = max(0, rows - (0, 7, 8, 3, 4, 0)[rows % 6])  # The rest go in fours.
    top = column = integer(0)
    while column < columns:
        vectors = (columns - column) // WIDTH
        if rows == 1 and vectors >= 6:
            _strip_1x6(job, top, rows, column)
            column += 6 * WIDTH
        elif vectors == 1:
            _strip_8x1(job, top, rows, column)
            column += WIDTH
        elif vectors == 2 or vectors == 4:
            _strip_6x2(job, top, in_sixes, column)
            _strip_4x2(job, in_sixes, rows, column)
            column += 2 * WIDTH
        else:
            _strip_4x3(job, top, rows, column)
            column += 3 * WIDTH


def product(left: Floats, right: Floats) -> Floats:
    """`left @ right` on this thread. BLAS would leave threads spinning on the other cores."""
    columns = right.shape[1]
    wide = aligned(len(right), padded(columns, WIDTH))
    wide[:, :columns] = right
    out = np.empty((len(left), wide.shape[1]), np.float32)
    _multiply_arrays(out, np.ascontiguousarray(left, np.float32), wide)
    return out[:, :columns]


@kernel
def _multiply_arrays(out: Floats, left: Floats, right: Floats) -> None:
    depth, columns = right.shape
    for top in range(0, len(left), _ROWS_IN_CACHE):
        rows, result = left[top : top + _ROWS_IN_CACHE], by_rows(address(out[top:]), columns)
        factors = by_rows(address(rows), depth), by_rows(address(right), columns)
        multiply(result, *factors, (len(rows), depth, columns), zeros_like(result), NO_FLOOR)


@compiled
def transpose(out: Matrix, source: Matrix, rows: int, columns: int) -> None:
    """Both sizes of `source` are whole numbers of vectors."""
    square, mixed = registers(WIDTH), registers(WIDTH)
    for top in range(0, rows, WIDTH):
        for column in range(0, columns, WIDTH):
            for r in range(WIDTH):
                square[r] = load(source.data + (top + r) * source.down + column)
            for _ in range(_SHUFFLES):
                for r in range(WIDTH // 2):
                    mixed[2 * r] = interleave(square[r], square[r + WIDTH // 2], 0)
                    mixed[2 * r + 1] = interleave(square[r], square[r + WIDTH // 2], 1)
                for r in range(WIDTH):
                    square[r] = mixed[r]
            for r in range(WIDTH):
                store(out.data + (column + r) * out.down + top, square[r])


@inlined
def dot(left: Pointer, right: Pointer, size: int) -> np.float32:
    sums = splat(0.0)
    for at in range(0, size, WIDTH):
        sums = sums + load(left + at) * load(right + at)
    return np.float32(total(sums))


@inlined
def add_scaled(out: Pointer, source: Pointer, scale: np.float32, size: int) -> None:
    for at in range(0, size, WIDTH):
        store(out + at, load(out + at) + scale * load(source + at))


@inlined
def copy(out: Pointer, source: Pointer, size: int) -> None:
    for at in range(0, size, WIDTH):
        store(out + at, load(source + at))


@inlined
def clear(out: Pointer, size: int) -> None:
    for at in range(0, size, WIDTH):
        store(out + at, splat(0.0))
