"""The quick way through a plain text table: few columns, no empty lines, no real use for quotes.

pandas parses several times faster than DuckDB, but pads short lines and reads 007 as 7 without a
word. So its result counts only if, spelled out again, it would take exactly the file's bytes.
Each of its other liberties only loses bytes, so that no two can cancel out.
"""

import csv
import re
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from neuralcf.arrays import Array
from neuralcf.data.ids import as_integers
from neuralcf.data.reading.dialect import Dialect
from neuralcf.data.reading.table import Column
from neuralcf.data.reading.values import holds_numbers

_SIMPLE_CELL = re.compile(r'[^"]*|"[^"\\]*"')
_MOST_UNUSED_COLUMNS = 2  # Every column has to be parsed and held, to be counted.


def read_plain(path: Path, dialect: Dialect, which: Sequence[int]) -> list[Column] | None:
    """The columns at these positions, or None unless they are sure to be right."""
    width = len(dialect.sample)
    if len(dialect.separator.encode()) > 1 or width > len(which) + _MOST_UNUSED_COLUMNS:
        return None
    cells = [
        cell
        for line in dialect.lines[dialect.first_row :]
        for cell in line.rstrip("\n").split(dialect.separator)
    ]
    # Numbers in quotes would each become a Python string here, which DuckDB avoids.
    if _unquoted(cells) is None or any(re.fullmatch(r'"\d+"', cell) for cell in cells):
        return None
    if (frame := _parsed(path, dialect)) is None:
        return None
    with ThreadPoolExecutor() as pool:
        counted = [one for one in pool.map(_counted, [frame[n] for n in range(width)]) if one]
    if len(counted) < width:
        return None
    columns, sizes = zip(*counted, strict=True)
    separators = len(frame) * width - 1
    unexplained = _body_bytes(path, dialect) - separators - sum(sizes)
    may_be_padded = columns[-1].blank().any()
    return None if unexplained or may_be_padded else [columns[n] for n in which]


def _parsed(path: Path, dialect: Dialect) -> Any:
    import pandas as pd

    # Asking for text is slower than letting pandas find it, so ask only for the likes of 4.5.
    texts = {
        n: str
        for n, cells in enumerate(dialect.sample)
        if holds_numbers(cells) and as_integers(cells) is None
    }
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(
                path.absolute(),
                sep=dialect.separator,
                header=None,
                names=range(len(dialect.sample)),
                skiprows=dialect.first_row,
                dtype=texts,
                na_filter=False,
                quoting=csv.QUOTE_NONE,
                compression=None,
            )
    except (ValueError, OverflowError):
        return None


def _body_bytes(path: Path, dialect: Dialect) -> int:
    """The size of the rows, without the line ends after the last."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(max(size - 100, 0))
        tail = file.read()
    above = "".join(dialect.lines[: dialect.first_row]).encode()
    return size - len(above) - (len(tail) - len(tail.rstrip(b"\n")))


def _counted(series: Any) -> tuple[Column, int] | None:
    """The column, and the bytes that its cells take."""
    import pandas as pd

    if series.dtype == np.int64 and len(series):
        return Column(series.to_numpy(), untyped=True), _digits(series.to_numpy())
    codes, distinct = pd.factorize(series)
    texts = distinct.tolist()
    if set(map(type, texts)) != {str} or codes.min() < 0 or (values := _unquoted(texts)) is None:
        return None
    sizes = np.fromiter(map(len, map(str.encode, texts)), np.int64)
    return Column(values, codes, untyped=True), int(np.bincount(codes) @ sizes)


def _unquoted(texts: list[str]) -> Array | None:
    """The cells without quotes and padding, or None if a quote does more than enclose one."""
    if '"' in "".join(texts):
        if not all(map(_SIMPLE_CELL.fullmatch, texts)):
            return None
        texts = [text.strip('"') for text in texts]
    return np.fromiter(map(str.strip, texts), object)


def _digits(numbers: Array) -> int:
    """The bytes that integers take. Negative ones are undercounted, which fails the check."""
    fewest, most = (len(str(max(end, 0))) for end in (numbers.min(), numbers.max()))
    longer = (np.count_nonzero(numbers >= 10**digits) for digits in range(fewest, most))
    return fewest * len(numbers) + int(sum(longer))
