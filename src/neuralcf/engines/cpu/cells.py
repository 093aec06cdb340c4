"""Numbering the cells of plain lines in one pass over their bytes.

General parsers read 007 as 7, or else make a string of every cell. Here a cell that spells an
integer exactly becomes that integer, and any other is looked up among the texts met so far.
"""

from typing import Any, NamedTuple

import numpy as np

from neuralcf.arrays import Array, Offsets
from neuralcf.engines.cpu.compiling import inlined, kernel
from neuralcf.engines.cpu.memory import Pointer, address, integer, prefetch

DONE, NOT_PLAIN, FULL = range(3)
_NEWLINE, _SPACE, _QUOTE, _BACKSLASH, _ZERO = b'\n "\\0'
_MOST_DIGITS = 18
_QUEUED = 32
_PACKED = 16  # A text's last bytes lie in its slot, which spares most texts a trip to the file.
_KEY = [("low", "u8"), ("high", "u8"), ("first", "i8"), ("length", "i4")]
_TEXT = np.dtype([*_KEY, ("code", "i4")])
_JOB = np.dtype([*_KEY, ("out", "i4"), ("slot", "i8"), ("row", "i8")])


class Book(NamedTuple):
    """One thread's hash table for each output: where each text first stood, and its code from 1."""

    tables: Array
    counts: Offsets
    queue: Array

    @classmethod
    def blank(cls, outputs: int, slots: int) -> "Book":
        """`slots` is a power of two."""
        tables = np.zeros((outputs, max(slots, 4 * _QUEUED)), _TEXT)
        return cls(tables, np.zeros(outputs, np.int64), np.zeros(_QUEUED, _JOB))


class Grid(NamedTuple):
    separator: Array
    outputs: Offsets
    """For each cell of a line, the row of `values` that it goes to, or -1."""
    values: Offsets
    """A cell's integer, or minus the code of its text."""


@kernel
def number_cells(text: Array, at: int, end: int, row: int, grid: Grid, book: Book) -> int:
    """Read the lines of `text[at:end]` into the grid, from `row` on."""
    data, width, edge = address(text), len(grid.outputs), grid.separator[0]
    slots, queued = book.tables.shape[1], 0
    while at < end:
        for cell in range(width):
            first, number = at, 0
            while at < end and _ZERO <= data[at] <= _ZERO + 9 and data[at] != edge:
                number, at = 10 * number + (data[at] - _ZERO), at + 1
            digits = last = at
            if at == first and at < end and data[at] == _QUOTE:
                last = _closing_quote(data, at + 1, end)
                if last == end:
                    return NOT_PLAIN
                first, at, digits = first + 1, last + 1, -1
            else:
                while at < end and data[at] != _NEWLINE:
                    if data[at] == edge and _separates(grid, data, at, end):
                        break
                    if data[at] == _QUOTE:
                        return NOT_PLAIN
                    at += 1
                last = at
            if cell + 1 < width:
                if not _separates(grid, data, at, end) or (first == last and edge == _SPACE):
                    return NOT_PLAIN
                at += len(grid.separator)
            elif at < end and data[at] != _NEWLINE:
                return NOT_PLAIN
            out, length = grid.outputs[cell], last - first
            if out < 0:
                continue
            is_exact = length == 1 or (1 < length <= _MOST_DIGITS and data[first] != _ZERO)
            if digits == last and is_exact:
                grid.values[out, row] = number
                continue
            if 2 * book.counts[out] > slots:
                return FULL
            job = book.queue[queued]
            job.first, job.length, job.out, job.row = first, length, out, row
            job.slot = _pack(data + first, length, job) & (slots - 1)
            prefetch(address(book.tables[out]) + job.slot)
            queued = (queued + 1) % _QUEUED
            if not queued:
                _look_up(data, book.queue, book, grid.values)
        at, row = at + 1, row + 1
    _look_up(data, book.queue[:queued], book, grid.values)
    return DONE


@inlined
def _separates(grid: Grid, data: Pointer, at: int, end: int) -> bool:
    size = len(grid.separator)
    if at + size > end or data[at] != grid.separator[0]:
        return False
    return _same(data + at + 1, address(grid.separator) + 1, size - 1)


@inlined
def _same(one: Pointer, other: Pointer, length: int) -> bool:
    at = 0
    while at < length and one[at] == other[at]:
        at += 1
    return at == length


@inlined
def _closing_quote(data: Pointer, at: int, end: int) -> int:
    """`end` if the cell spans lines, or has a backslash that might escape a quote."""
    while at < end and data[at] != _NEWLINE and data[at] != _BACKSLASH:
        if data[at] == _QUOTE:
            if at + 1 == end or data[at + 1] != _QUOTE:
                return at
            at += 1
        at += 1
    return end


@inlined
def _pack(data: Pointer, length: int, job: Any) -> int:
    """Fill in the job's last bytes, and return a hash of the whole text."""
    odd, byte = np.uint64(0x9E3779B97F4A7C15), np.uint64(8)
    mixed = low = high = np.uint64(0)
    for at in range(length - _PACKED):
        mixed = (mixed ^ np.uint64(data[at])) * odd
    for at in range(max(0, length - _PACKED), length):
        high, low = high << byte | low >> np.uint64(56), low << byte | np.uint64(data[at])
    job.low, job.high = low, high
    for word in high, low:
        mixed = (mixed ^ word) * odd
        mixed ^= mixed >> np.uint64(32)
    return int(integer(mixed * odd >> np.uint64(33)))


@inlined
def _look_up(data: Pointer, queue: Array, book: Book, values: Offsets) -> None:
    """The slots were asked for as the jobs were queued, so the waits for memory overlap."""
    for job in queue:
        table, slot = book.tables[job.out], job.slot
        while True:
            entry = table[slot]
            if entry.code == 0:
                book.counts[job.out] += 1
                entry.low, entry.high, entry.first = job.low, job.high, job.first
                entry.length, entry.code = job.length, book.counts[job.out]
            alike = entry.low == job.low and entry.high == job.high and entry.length == job.length
            if alike and _same(data + entry.first, data + job.first, max(0, job.length - _PACKED)):
                break
            slot = (slot + 1) & (len(table) - 1)
        values[job.out, job.row] = -entry.code
