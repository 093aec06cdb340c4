"""Opening each kind of source as a table. A file's kind is told from its content."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from neuralcf.data.reading.database import Scratch, literal_path, typed_table
from neuralcf.data.reading.delimited import first_lines, open_delimited
from neuralcf.data.reading.negatives import PAIR, parse_negatives
from neuralcf.data.reading.options import Options
from neuralcf.data.reading.table import SAMPLE_ROWS, Column, Table
from neuralcf.data.reading.text import PARQUET, WORKBOOKS, as_utf8, first_bytes, opened
from neuralcf.data.reading.workbook import sheet_as_csv
from neuralcf.errors import DataError


class _Stream:
    """Only a table's Arrow stream. Given a Polars frame itself, DuckDB may import PyArrow."""

    def __init__(self, table: Any) -> None:
        self.table = table

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)


@contextmanager
def open_table(source: Any, options: Options, about: str = "events") -> Iterator[Table]:
    """`about` may also be "user" or "item". It picks a workbook's sheet."""
    import pandas as pd

    sparse = sys.modules.get("scipy.sparse")
    if isinstance(source, str | os.PathLike):
        with opened(source) as (path, label, folder), _scratch(folder, label) as scratch:
            yield _open_file(path, label, options, scratch, about)
    elif isinstance(source, pd.DataFrame):
        yield _open_frame(source)
    elif sparse and sparse.issparse(source) and source.ndim == 2:
        entries = map(Column.of, sparse.find(source.copy()))
        columns = dict(zip(("user", "item", "value"), entries, strict=True))
        yield Table.of_columns("the matrix", "sparse matrix", columns)
    elif hasattr(source, "__arrow_c_stream__"):
        with TemporaryDirectory() as name, _scratch(Path(name), "the table") as scratch:
            scratch.database.from_arrow(_Stream(source)).create("given")
            yield typed_table(scratch, "the table", "table", "given")
    else:
        raise DataError(
            f"cannot read a {type(source).__name__}: give a path, a pandas, Polars or Arrow table, "
            "or a SciPy sparse matrix"
        )


@contextmanager
def _scratch(folder: Path, label: str) -> Iterator[Scratch]:
    import duckdb

    try:
        with closing(Scratch(folder)) as scratch:
            yield scratch
    except duckdb.Error as error:
        reason = re.sub(r"""^.*? Error: | in file ".*?"| '/.*?'""", "", str(error).splitlines()[0])
        raise DataError(f"cannot read {label}: {reason}") from error


def _open_file(path: Path, label: str, options: Options, scratch: Scratch, about: str) -> Table:
    if first_bytes(path, 64)[8:].startswith(b'{"__metadata__":{"neuralcf"'):
        raise DataError(f"{label} is a trained model, and a log is needed here")
    if first_bytes(path).startswith(PARQUET):
        parquet = "read_parquet(?, hive_partitioning = false)"
        return typed_table(scratch, label, "Parquet", parquet, literal_path(path))
    if first_bytes(path).startswith(WORKBOOKS):
        path = sheet_as_csv(path, label, scratch.folder, options.sheet, about)
        table = open_delimited(path, label, replace(options, separator=","), scratch)
        return replace(table, format="workbook")
    path, encoding = as_utf8(path, label, scratch.folder, options.encoding)
    return replace(_open_text(path, label, options, scratch), encoding=encoding)


def _open_text(path: Path, label: str, options: Options, scratch: Scratch) -> Table:
    start = "".join(first_lines(path)).lstrip()
    if not start:
        raise DataError(f"{label} is empty")
    if re.match(r'(\[\s*)?\{\s*"', start):
        return _open_json(path, label, scratch)
    if len(re.findall(r'^\s*\{\s*".*\}\s*$', start, re.MULTILINE)) > start.count("\n") // 2:
        raise DataError(f"{label} looks like JSON lines, but starts with {start[:20]!r}: drop that")
    if PAIR.match(start):
        users, items, *_ = parse_negatives(path, label)
        pairs = {"user": Column.of(users), "item": Column.of(items)}
        return Table.of_columns(label, "test negatives", pairs)
    table = open_delimited(path, label, options, scratch)
    is_authors = ".rating" in Path(label).suffixes[-2:] and not table.has_header
    return replace(table, format="ratings") if is_authors else table


def _open_json(path: Path, label: str, scratch: Scratch) -> Table:
    """Every field is read as text, since DuckDB's guesses at types would change some ids."""
    file = "?, compression = 'uncompressed', hive_partitioning = false"
    keys = scratch.database.execute(
        f"SELECT DISTINCT unnest(json_keys(json)) FROM read_json_objects({file}) ORDER BY 1",
        [literal_path(path)],
    ).fetchall()
    columns = {key: "VARCHAR" for (key,) in keys}
    source = f"read_json({file}, records = true, columns = ?)"
    return typed_table(scratch, label, "JSON", source, literal_path(path), columns)


def _open_frame(frame: Any) -> Table:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    head = frame.head(SAMPLE_ROWS).astype(str).where(frame.head(SAMPLE_ROWS).notna(), "")
    sample = [[cell.strip() for cell in cells] for _, cells in head.items()]

    def load(which: Sequence[int]) -> list[Column]:
        try:
            return [Column.of(frame.iloc[:, n]) for n in which]
        except TypeError as error:
            raise DataError("the table has cells that hold several values each") from error

    names = [str(name).strip() for name in frame.columns]
    has_header = list(frame.columns) != list(range(len(names)))
    return Table("the table", "table", names, sample, load, has_header)
