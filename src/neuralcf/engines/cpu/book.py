"""Numbering texts as they are met, without making a Python string of each."""

from typing import Any

import numpy as np

from neuralcf.arrays import Array, Offsets
from neuralcf.engines.cpu.cells import TEXT, Cells
from neuralcf.engines.cpu.compiling import inlined, kernel
from neuralcf.engines.cpu.memory import Pointer, address, integer, prefetch, word_at
from neuralcf.engines.cpu.threads import spans

SPARE = 16
"""The bytes that must follow a text's end, since it is read a word at a time."""

# A text's first bytes lie in its slot, which spares most texts a second trip to memory.
_SLOT = np.dtype([("low", "u8"), ("high", "u8"), ("first", "i8"), ("length", "i4"), ("code", "i4")])
_NEWLINE = ord("\n")
_FETCH_AHEAD, _TEXTS_A_CALL = 16, 1 << 16


class Book:
    """A hash table of texts, which it keeps as lines in the order of their codes."""

    def __init__(self) -> None:
        self.slots, self.letters = np.zeros(1, _SLOT), np.zeros(SPARE, np.uint8)
        self.used = np.zeros(2, np.int64)
        """How many texts there are, and how many letters."""

    def number(self, text: Array, cells: Cells) -> None:
        """Replace each value that is `TEXT` by the complement of its text's code."""
        count, size = self.used.tolist()
        count, size = count + len(cells.values), size + int(cells.lengths.sum()) + len(cells.values)
        if size + SPARE > len(self.letters):
            self.letters = np.pad(self.letters, (0, size + SPARE))
        if 2 * count > len(self.slots):
            old = self.letters, self._lines()
            self.slots, self.used[:] = np.zeros(1 << (2 * count).bit_length(), _SLOT), 0
            _number(*old, self.slots, self.letters, self.used)
        _number(text, cells, self.slots, self.letters, self.used)

    def absorb(self, other: "Book") -> Offsets:
        """Take in another book's texts, and return the code that each has here."""
        lines = other._lines()
        for span in spans(len(lines.values), _TEXTS_A_CALL):
            self.number(other.letters, Cells(*(column[span] for column in lines)))
        return ~lines.values

    def text(self) -> str:
        return str(self.letters[: self.used[1] - 1].data, "utf-8")

    def _lines(self) -> Cells:
        ends = np.flatnonzero(self.letters[: self.used[1]] == _NEWLINE)
        lengths = np.diff(ends, prepend=-1) - 1
        return Cells(ends - lengths, lengths, np.full(len(ends), TEXT, np.int64))


@kernel
def _number(text: Array, cells: Cells, slots: Array, letters: Array, used: Offsets) -> None:
    data, kept, last = address(text), address(letters), len(slots) - 1
    firsts, lengths, values = cells
    for row in range(len(values)):
        coming = min(row + _FETCH_AHEAD, len(values) - 1)
        prefetch(address(slots) + (_hash(data + firsts[coming], lengths[coming]) & last))
        if values[row] != TEXT:
            continue
        cell, length = data + firsts[row], lengths[row]
        low, high, place = _word(cell, 0, length), _word(cell, 8, length), _hash(cell, length)
        while True:
            slot = slots[place & last]
            if slot.code == 0:
                slot.low, slot.high, slot.first, slot.length = low, high, used[1], length
                for at in range(length):
                    kept[used[1] + at] = cell[at]
                kept[used[1] + length] = _NEWLINE
                used[0], used[1] = used[0] + 1, used[1] + length + 1
                slot.code = used[0]
            same, at = slot.low == low and slot.high == high and slot.length == length, 16
            while same and at < length:
                same, at = _word(cell, at, length) == _word(kept + slot.first, at, length), at + 8
            if same:
                break
            place += 1
        values[row] = -slot.code


@inlined
def _word(text: Pointer, at: int, length: int) -> Any:
    """Eight bytes, with zeros for those past the end."""
    half = np.uint64(4 * min(max(length - at, 0), 8))  # No shift may be by all 64 bits.
    return word_at(text + at) & ~(~np.uint64(0) << half << half)


@inlined
def _hash(text: Pointer, length: int) -> int:
    odd, mixed = np.uint64(0x9E3779B97F4A7C15), np.uint64(0)
    for at in range(0, max(length, 16), 8):
        mixed = (mixed ^ _word(text, at, length)) * odd
        mixed ^= mixed >> np.uint64(32)
    return int(integer(mixed * odd >> np.uint64(32)))
