"""Columns out of DuckDB. No user's text is in the SQL: it is bound, or replaced by numbers."""

import glob
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from neuralcf.data.reading.table import SAMPLE_ROWS, Column, Table

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


class Scratch:
    """A temporary folder, and a database that is opened when it is first needed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def database(self) -> "DuckDBPyConnection":
        import duckdb

        database = duckdb.connect(
            config={
                "temp_directory": str(self.folder / "spill"),
                "autoinstall_known_extensions": False,
                "python_enable_replacements": False,
            }
        )
        database.execute("SET enable_progress_bar = false")
        return database

    def close(self) -> None:
        if "database" in vars(self):
            self.database.close()


def literal_path(path: Path) -> str:
    """A path that DuckDB takes for neither a pattern nor an address."""
    return glob.escape(str(path.absolute()))


def typed_table(scratch: Scratch, label: str, format: str, source: str, *bound: Any) -> Table:
    """The table that the SQL expression `source` gives."""
    head = scratch.database.execute(f"FROM {source} LIMIT 0", bound).description
    names = [str(column[0]).strip() for column in head]
    rows = scratch.database.execute(
        f"SELECT COLUMNS(*)::VARCHAR FROM {source} LIMIT {SAMPLE_ROWS}", bound
    ).fetchall()
    sample = [[(row[n] or "").strip() for row in rows] for n in range(len(names))]

    def load(which: Sequence[int]) -> list[Column]:
        stage(scratch, which, source, bound)
        return fetch(scratch, untyped=format == "JSON")

    return Table(label, format, names, sample, load)


def stage(scratch: Scratch, which: Sequence[int], source: str, bound: Sequence[Any]) -> None:
    """Read the source's columns at these positions into the table `staged`."""
    chosen = ", ".join(f"#{position + 1} AS c{n}" for n, position in enumerate(which))
    query = f"CREATE OR REPLACE TEMP TABLE staged AS SELECT {chosen} FROM {source}"
    scratch.database.execute(query, bound)


def fetch(scratch: Scratch, untyped: bool) -> list[Column]:
    """The staged columns."""
    head = scratch.database.execute("FROM staged LIMIT 0").description
    return [_column(scratch.database, name, str(kind), untyped) for name, kind, *_ in head]


def _column(database: "DuckDBPyConnection", name: str, kind: str, untyped: bool) -> Column:
    if kind.startswith(("TIMESTAMP", "DATE")) or kind in ("FLOAT", "DOUBLE"):
        (values,) = _arrays(database, f"SELECT {name} FROM staged")
        blank = np.datetime64("NaT", "s") if values.dtype.kind == "M" else np.nan
        return Column(np.ma.filled(values, blank))
    text = f"coalesce({name}::VARCHAR, '')"
    untyped = untyped or not kind.startswith(("VARCHAR", "ENUM"))
    if kind in ("BIGINT", "INTEGER"):
        misfit = f"{name} IS NULL"
    else:
        misfit = f"try_cast({text} AS BIGINT)::VARCHAR IS DISTINCT FROM {text}"
    if untyped and not database.execute(f"FROM staged WHERE {misfit} LIMIT 1").fetchall():
        return Column(_arrays(database, f"SELECT {name}::BIGINT FROM staged")[0], untyped=True)
    database.execute(f"CREATE OR REPLACE TEMP TABLE texts AS SELECT DISTINCT {text} t FROM staged")
    (texts,) = _arrays(database, "FROM texts")
    rows, found = _arrays(
        database, f"SELECT staged.rowid, texts.rowid::INTEGER FROM staged JOIN texts ON t = {text}"
    )
    codes = np.empty_like(found)
    codes[rows] = found
    return Column(np.array([text.strip() for text in texts], object), codes, untyped)


def _arrays(database: "DuckDBPyConnection", query: str) -> list[Any]:
    return list(database.execute(query).fetchnumpy().values())
