"""Finding the cells of plain lines in one pass over their bytes.

General parsers read 007 as 7, or else make a string of every cell. Here a cell that spells an
integer exactly becomes that integer, and any other is only located.
"""

from typing import NamedTuple

from neuralcf.arrays import Array, Offsets
from neuralcf.engines.cpu.compiling import inlined, kernel
from neuralcf.engines.cpu.memory import Pointer, address

NOT_PLAIN = TEXT = -1
_NEWLINE, _SPACE, _QUOTE, _BACKSLASH, _ZERO, _COLON, _POINT, _T = b'\n "\\0:.T'
_MOST_DIGITS = 18
_NANOSECONDS = 10**9


class Cells(NamedTuple):
    """Where each cell lies in the text, and its integer or `TEXT`."""

    firsts: Offsets
    lengths: Offsets
    values: Offsets


@kernel
def find_cells(text: Array, end: int, separator: Array, outputs: Offsets, grid: Offsets) -> int:
    """Cell n of each line goes to `Cells(*grid[outputs[n]])`, unless that is -1. Counts lines."""
    data, width, edge = address(text), len(outputs), separator[0]
    at = row = 0
    while at < end:
        for cell in range(width):
            first, number = at, 0
            while at < end and _is_digit(data[at]) and data[at] != edge:
                number, at = 10 * number + (data[at] - _ZERO), at + 1
            digits = last = at
            if at == first and at < end and data[at] == _QUOTE:
                last = _closing_quote(data, at + 1, end)
                if last == end:
                    return NOT_PLAIN
                first, at, digits = first + 1, last + 1, -1
            else:
                while at < end and data[at] != _NEWLINE:
                    if data[at] == edge and _separates(separator, data, at, end):
                        break
                    if data[at] == _QUOTE:
                        return NOT_PLAIN
                    at += 1
                last = at
            if cell + 1 < width:
                if not _separates(separator, data, at, end) or (first == last and edge == _SPACE):
                    return NOT_PLAIN
                at += len(separator)
            elif at < end and data[at] != _NEWLINE:
                return NOT_PLAIN
            out, length = outputs[cell], last - first
            if out >= 0:
                is_exact = length == 1 or (1 < length <= _MOST_DIGITS and data[first] != _ZERO)
                grid[out, 0, row], grid[out, 1, row] = first, length
                grid[out, 2, row] = number if digits == last and is_exact else TEXT
        at, row = at + 1, row + 1
    return row


@inlined
def _is_digit(letter: int) -> bool:
    return _ZERO <= letter <= _ZERO + 9


@inlined
def _separates(separator: Array, data: Pointer, at: int, end: int) -> bool:
    same = 0
    while same < len(separator) and at + same < end and data[at + same] == separator[same]:
        same += 1
    return same == len(separator)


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


@kernel
def round_to_hours(text: Array, cells: Cells, past_hour: Offsets) -> None:
    """Overwrite the minutes and seconds of each date with zeros, and give them in nanoseconds.

    A log has as many distinct times as rows, but few distinct hours for a date parser to read.
    """
    for row in range(len(past_hour)):
        cell, length, at = address(text) + cells.firsts[row], cells.lengths[row], 0
        while at < length and cell[at] != _COLON:
            at += 1
        hour = at
        while hour > 0 and _is_digit(cell[hour - 1]):
            hour -= 1
        if not (0 < at - hour <= 2 and hour and (cell[hour - 1] == _SPACE or cell[hour - 1] == _T)):
            continue
        unit, mark = 600 * _NANOSECONDS, _COLON
        while unit and at < length and cell[at] == mark:
            end = at + 1
            while end < length and _is_digit(cell[end]):
                end += 1
            if mark == _COLON and not (end == at + 3 and cell[at + 1] < _ZERO + 6):
                break
            for digit in range(at + 1, end):
                past_hour[row] += unit * (cell[digit] - _ZERO)
                cell[digit], unit = _ZERO, unit // (6 if unit == 60 * _NANOSECONDS else 10)
            at, unit = end, unit * (mark == _COLON)
            mark = _COLON if unit > _NANOSECONDS else _POINT
