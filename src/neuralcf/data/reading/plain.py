"""The quick way through a plain text table: one row a line, with every quote in its place.

At any doubt the careful way takes over, which can say what is wrong and on which line.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from neuralcf.arrays import Array
from neuralcf.data.reading.dialect import Dialect
from neuralcf.data.reading.table import Column
from neuralcf.engines.cpu.book import SPARE, Book
from neuralcf.engines.cpu.cells import NOT_PLAIN, TEXT, Cells, find_cells, round_to_hours
from neuralcf.engines.cpu.threads import in_parallel, spans, usable_cores

_BLOCK = 1 << 19
_MOST_THREADS = 4  # Each finds most of the distinct ids again, and keeps a table of them.


def read_plain(
    path: Path, dialect: Dialect, which: Sequence[int], dates: int | None = None
) -> list[Column] | None:
    """The columns at these positions, or None unless they are sure to be right.

    The column at `dates` may have its times rounded to hours, with the rest in `past_hour`.
    """
    parts = _parts(path, len("".join(dialect.lines[: dialect.first_row]).encode()))
    counts = in_parallel(lambda part: _count_lines(path, part), parts, len(parts))
    rows = np.cumsum([0, *counts])
    outputs = np.full(len(dialect.sample), -1)
    outputs[list(which)] = range(len(which))
    separator = np.array(list(dialect.separator.encode()), np.uint8)
    values = {position: np.empty(rows[-1], np.int64) for position in which}
    books = {position: [Book() for _ in parts] for position in which}
    past_hour = np.zeros(rows[-1], np.int64)  # Untouched, it takes no memory.

    def scan(number: int) -> bool:
        row, grid = rows[number], np.empty((len(which), 3, 0), np.int64)
        for block in _blocks(path, parts[number]):
            if (most := len(block) // len(outputs) + 1) > grid.shape[2]:
                grid = np.empty((len(which), 3, 2 * most), np.int64)
            count = find_cells(block, len(block) - SPARE, separator, outputs, grid)
            if count == NOT_PLAIN:
                return False
            for position, found in zip(which, grid[:, :, :count], strict=True):
                if (cells := Cells(*found)).values.min() == TEXT:
                    if position == dates and row:  # A message can quote the first block exactly.
                        round_to_hours(block, cells, past_hour[row : row + count])
                    books[position][number].number(block, cells)
                values[position][row : row + count] = cells.values
            row += count
        return bool(row == rows[number + 1])

    if not (parts and all(in_parallel(scan, range(len(parts)), len(parts)))):
        return None

    def column(position: int) -> Column:
        texts, codes = _coded(values.pop(position), rows, books.pop(position))
        is_rounded = position == dates and codes is not None
        return Column(texts, codes, untyped=True, past_hour=past_hour if is_rounded else None)

    return in_parallel(column, which, len(parts))


def _parts(path: Path, first: int) -> list[range]:
    """Runs of whole lines, one for each thread, without the line ends after the last."""
    with path.open("rb") as file:
        end = file.seek(max(first, path.stat().st_size - _BLOCK)) + len(file.read().rstrip(b"\n"))
        count = min(usable_cores(), _MOST_THREADS, 1 + (end - first) // _BLOCK)
        nears = np.linspace(first, end, count, endpoint=False, dtype=int)[1:].tolist()
        cuts = {min(file.seek(near) + len(file.readline()), end) for near in nears}
    return [range(*ends) for ends in pairwise(sorted({first, *cuts, end}))]


def _blocks(path: Path, part: range) -> Iterator[Array]:
    """Whole lines, a few at a time, each block followed by `SPARE` zeros."""
    with path.open("rb") as file:
        file.seek(part.start)
        while lines := file.read(min(_BLOCK, part.stop - file.tell())):
            pieces = lines, file.readline(part.stop - file.tell()), bytes(SPARE)
            yield np.frombuffer(bytearray().join(pieces), np.uint8)


def _count_lines(path: Path, part: range) -> int:
    breaks = (block[: -SPARE - 1] == ord("\n") for block in _blocks(path, part))
    return sum(1 + int(np.count_nonzero(marks)) for marks in breaks)


def _coded(values: Array, rows: Array, books: list[Book]) -> tuple[Array, Array | None]:
    """A column's values and codes. Each thread has numbered the texts of its own rows."""
    if values.min() >= 0:
        return values, None
    for (first, end), book in zip(pairwise(rows[1:]), books[1:], strict=True):
        renamed = np.append(~books[0].absorb(book), 0)
        for span in spans(end - first, _BLOCK):
            some = values[first:end][span]
            np.copyto(some, renamed.take(~some, mode="clip"), where=some < 0)
    texts = list(map(str.strip, books[0].text().replace('""', '"').split("\n")))
    if values.max() < 0:
        return np.array(texts, object), np.invert(values, out=values).astype(np.int32)
    import pandas as pd

    codes, distinct = pd.factorize(values)
    spelled = [str(value) if value >= 0 else texts[~value] for value in distinct.tolist()]
    return np.array(spelled, object), codes
