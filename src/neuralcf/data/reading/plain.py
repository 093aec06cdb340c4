"""The quick way through a plain text table: one row a line, with every quote in its place.

At any doubt the careful way takes over, which can say what is wrong and on which line.
"""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from neuralcf.arrays import Array
from neuralcf.data.reading.dialect import Dialect
from neuralcf.data.reading.table import Column
from neuralcf.engines.cpu.threads import in_parallel, spans, usable_cores

_BLOCK = 1 << 20
_MOST_THREADS = 4  # Each finds most of the distinct ids again, and Python has to decode them all.
_FIRST_SLOTS = 1 << 19


def read_plain(path: Path, dialect: Dialect, which: Sequence[int]) -> list[Column] | None:
    """The columns at these positions, or None unless they are sure to be right."""
    from neuralcf.engines.cpu import cells

    text = np.asarray(np.memmap(path, np.uint8, "r"))
    parts = _parts(text, len("".join(dialect.lines[: dialect.first_row]).encode()))
    rows = np.cumsum([0, *in_parallel(_count_lines, (text[part] for part in parts), len(parts))])
    outputs = np.full(len(dialect.sample), -1)
    outputs[list(which)] = range(len(which))
    separator = np.array(list(dialect.separator.encode()), np.uint8)
    grid = cells.Grid(separator, outputs, np.empty((len(which), rows[-1]), np.int64))

    def scan(number: int) -> list[list[str]] | None:
        part, slots = parts[number], min(_FIRST_SLOTS, 4 << int(rows[-1]).bit_length())
        status = cells.FULL
        while status == cells.FULL:
            book, slots = cells.Book.blank(len(which), slots), 8 * slots
            status = cells.number_cells(text, part.start, part.stop, rows[number], grid, book)
        return (
            [_texts(text, *one) for one in zip(book.tables, book.counts, strict=True)]
            if status == cells.DONE
            else None
        )

    texts = [one for one in in_parallel(scan, range(len(parts)), len(parts)) if one is not None]
    if not parts or len(texts) < len(parts):
        return None

    def column(n: int) -> Column:
        return _column(grid.values[n], rows, [part[n] for part in texts])

    return in_parallel(column, range(len(which)), len(parts))


def _parts(text: Array, first: int) -> list[slice]:
    """Runs of whole lines, one for each thread, without the line ends after the last."""
    end = max(first, len(text) - _BLOCK) + len(text[first:][-_BLOCK:].tobytes().rstrip(b"\n"))
    count = min(usable_cores(), _MOST_THREADS, 1 + (end - first) // _BLOCK)
    cuts = {first, end}
    for near in np.linspace(first, end, count, endpoint=False, dtype=int)[1:].tolist():
        if (line_end := text[near:end][:_BLOCK].tobytes().find(b"\n")) >= 0:
            cuts.add(near + line_end + 1)
    return [slice(*ends) for ends in pairwise(sorted(cuts))]


def _count_lines(text: Array) -> int:
    blocks = (text[span] for span in spans(len(text) - 1, _BLOCK))
    return 1 + sum(int(np.count_nonzero(block == ord("\n"))) for block in blocks)


def _texts(text: Array, table: Array, count: int) -> list[str]:
    """A table's texts in the order of their codes, decoded together as lines."""
    if not count:
        return []
    slots = np.flatnonzero(table["code"])
    slots[table["code"][slots] - 1] = slots.copy()
    sizes = table["length"][slots].astype(np.int64) + 1
    ends = np.cumsum(sizes)
    places = np.repeat(table["first"][slots] - (ends - sizes), sizes) + np.arange(ends[-1])
    lines = text.take(places, mode="clip")
    lines[ends - 1] = ord("\n")
    return list(map(str.strip, str(lines[:-1].data, "utf-8").replace('""', '"').split("\n")))


def _column(values: Array, rows: Array, texts: list[list[str]]) -> Column:
    """Each thread has numbered the texts of its own rows."""
    if not any(texts):
        return Column(values, untyped=True)
    spelled: list[str] = []
    for (first, end), own in zip(pairwise(rows), texts, strict=True):
        np.subtract(part := values[first:end], len(spelled), out=part, where=part < 0)
        spelled += own
    if values.max() < 0:
        return Column(np.array(spelled, object), ~values.astype(np.int32), untyped=True)
    import pandas as pd

    codes, distinct = pd.factorize(values)
    spelled = [str(value) if value >= 0 else spelled[~value] for value in distinct.tolist()]
    return Column(np.array(spelled, object), codes, untyped=True)
