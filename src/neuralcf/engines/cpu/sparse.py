"""Products with sparse rows, from which the neighbour models are built and scored."""

from typing import NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Array, Codes, Floats, Offsets, bincount
from neuralcf.engines.cpu.compiling import inlined, kernel
from neuralcf.engines.cpu.simd.memory import Pointer, address, borrowed_zeros, integer
from neuralcf.engines.cpu.simd.vector import WIDTH, load, store


class Sparse(NamedTuple):
    """A matrix as a list of columns for each row, and a value for each of those."""

    lists: CSR
    values: Floats

    @classmethod
    def of_ones(cls, lists: CSR) -> "Sparse":
        return cls(lists, np.ones(len(lists.indices), np.float32))

    def take(self, rows: Array) -> "Sparse":
        lists, places = self.lists.locate(rows)
        return Sparse(lists, self.values[places])

    def above(self, bar: float) -> "Sparse":
        keep = self.values > bar
        return Sparse(self.lists.where(keep), self.values[keep])

    def transposed(self, columns: int) -> "Sparse":
        lists = CSR.of_lengths(
            bincount(self.lists.indices, columns), np.empty_like(self.lists.indices)
        )
        flipped = Sparse(lists, np.empty_like(self.values))
        _transpose(self, lists.indptr.copy(), flipped)
        return flipped


@kernel
def _transpose(source: Sparse, next_place: Offsets, out: Sparse) -> None:
    starts, codes = source.lists
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            place = next_place[codes[at]]
            out.lists.indices[place], out.values[place] = row, source.values[at]
            next_place[codes[at]] = place + 1


@inlined
def _add_row(left: Sparse, row: int, right: Sparse, out: Pointer) -> None:
    codes, values = address(right.lists.indices), address(right.values)
    for at in range(left.lists.indptr[row], left.lists.indptr[row + 1]):
        middle, scale = left.lists.indices[at], left.values[at]
        for place in range(right.lists.indptr[middle], right.lists.indptr[middle + 1]):
            out[codes[place]] += scale * values[place]


def dense_product(left: Sparse, right: Sparse, columns: int) -> Floats:
    out = np.zeros((left.lists.size, columns), np.float32)
    _fill_dense(left, right, out)
    return out


@kernel
def _fill_dense(left: Sparse, right: Sparse, out: Floats) -> None:
    for row in range(len(out)):
        _add_row(left, row, right, address(out[row]))


def work_of(left: Sparse, right: Sparse) -> Offsets:
    """The multiplications that each row of `left @ right` takes."""
    middles, starts = left.lists.indices, right.lists.indptr
    running = np.concatenate([[0], np.cumsum(starts[middles + 1] - starts[middles])])
    return np.diff(running[left.lists.indptr])


def sparse_product(left: Sparse, right: Sparse, columns: int) -> Sparse:
    """`left @ right` for values above zero, in time that does not grow with `columns`."""
    room = int(np.minimum(work_of(left, right), columns).sum()) + 1
    starts = np.zeros(left.lists.size + 1, np.int64)
    codes, values = np.empty(room, np.int32), np.empty(room, np.float32)
    _fill_sparse(left, right, borrowed_zeros(columns, np.float32), starts, codes, values)
    return Sparse(CSR(starts, codes[: starts[-1]]), values[: starts[-1]])


@kernel
def _fill_sparse(
    left: Sparse, right: Sparse, sums: Floats, starts: Offsets, codes: Codes, values: Floats
) -> None:
    end, row_sums, out = integer(0), address(sums), address(codes)
    middle_starts, middle_codes = address(right.lists.indptr), address(right.lists.indices)
    for row in range(len(starts) - 1):
        middles = left.lists.indices[left.lists.indptr[row] : left.lists.indptr[row + 1]]
        _add_row(left, row, right, row_sums)
        work = 0
        for middle in middles:
            work += middle_starts[middle + 1] - middle_starts[middle]
        if work > len(sums):  # Quicker to look at every column than to retrace the product.
            for column in range(len(sums)):
                end = _collect(row_sums, column, out, address(values), end)
        else:
            for middle in middles:
                for place in range(middle_starts[middle], middle_starts[middle + 1]):
                    end = _collect(row_sums, middle_codes[place], out, address(values), end)
        starts[row + 1] = end


@inlined
def _collect(sums: Pointer, column: int, codes: Pointer, values: Pointer, end: int) -> int:
    codes[end], values[end] = column, sums[column]
    sums[column] = 0
    return end + (values[end] != 0)  # type: ignore[no-any-return]


def listed_product(left: Sparse, right: Sparse, wanted: CSR, columns: int) -> Floats:
    """The values of `left @ right` at the `wanted` columns of each row."""
    out = np.empty(len(wanted.indices), np.float32)
    _fill_listed(left, right, wanted, np.empty(columns, np.float32), out)
    return out


@kernel
def _fill_listed(left: Sparse, right: Sparse, wanted: CSR, sums: Floats, out: Floats) -> None:
    for row in range(len(wanted.indptr) - 1):
        for at in range(wanted.indptr[row], wanted.indptr[row + 1]):
            sums[wanted.indices[at]] = 0
        _add_row(left, row, right, address(sums))
        for at in range(wanted.indptr[row], wanted.indptr[row + 1]):
            out[at] = sums[wanted.indices[at]]


def mix_rows(left: Sparse, table: Floats) -> Floats:
    """`left @ table`, for a dense table."""
    out = np.zeros((left.lists.size, table.shape[1]), np.float32)
    _mix_rows(left, table, out)
    return out


@kernel
def _mix_rows(left: Sparse, table: Floats, out: Floats) -> None:
    width = table.shape[1]
    whole = width - width % WIDTH
    for row in range(len(out)):
        sums = address(out[row])
        end = left.lists.indptr[row + 1]
        for at in range(left.lists.indptr[row], end, 4):  # Four streams keep the memory busier.
            a, times_a = _term(left, table, at, end)
            b, times_b = _term(left, table, at + 1, end)
            c, times_c = _term(left, table, at + 2, end)
            d, times_d = _term(left, table, at + 3, end)
            for n in range(0, whole, WIDTH):
                half = load(sums + n) + times_a * load(a + n) + times_b * load(b + n)
                store(sums + n, half + times_c * load(c + n) + times_d * load(d + n))
            for n in range(whole, width):
                sums[n] += times_a * a[n] + times_b * b[n] + times_c * c[n] + times_d * d[n]


@inlined
def _term(left: Sparse, table: Floats, at: int, end: int) -> tuple[Pointer, np.float32]:
    """Past the end, the last row counts for nothing."""
    last = min(at, end - 1)
    return address(table[left.lists.indices[last]]), left.values[last] * np.float32(at < end)
