"""A database's table, or the result of a query, read in batches."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from neuralcf.access import Access
from neuralcf.data.options import Options, option
from neuralcf.errors import DataError
from neuralcf.io.database import Database, quoted, quoted_table
from neuralcf.io.sources.typed import open_arrow
from neuralcf.io.table import SAMPLE_ROWS, Table

_TABLES = """SELECT table_name::text FROM information_schema.tables
    WHERE table_schema NOT IN ('pg_catalog', 'information_schema') ORDER BY 1"""
_SQLITE_TABLES = """SELECT name FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite%' ORDER BY 1"""
# A column of SQLite may hold cells of any type, so all come as text. Only `quote` keeps a float.
_SQLITE_TEXT = """CASE typeof({0}) WHEN 'real' THEN quote({0}) WHEN 'blob' THEN lower(hex({0}))
    WHEN 'null' THEN '' ELSE CAST({0} AS TEXT) END"""


@contextmanager
def open_sql(database: Database, options: Options) -> Iterator[Table]:
    """Only the columns that are used leave the database, and nothing in it can change."""
    with database.cursor(DataError) as cursor:
        if options.query is not None:
            # The line break ends a comment that the query may end in.
            source = f"({options.query.strip().rstrip(';')}\n) AS source"
        else:
            name = _only_table(database, cursor) if options.table is None else options.table
            source = quoted_table(name, cursor, database.kind)
        cursor.execute(f"SELECT * FROM {source} LIMIT 0")
        schema = cursor.fetch_arrow_table().schema
        if twice := [name for name in schema.names if schema.names.count(name) > 1]:
            raise DataError(f"the query has two columns called {twice[0]!r}: rename one with AS")

        def scan(columns: list[str], rows: int) -> Iterable[Any]:
            fields = [schema.field(name) for name in columns]
            selected = ", ".join(
                f"{_selected(database, one)} AS {quoted(one.name)}" for one in fields
            )
            limit = f" LIMIT {rows}" if rows == SAMPLE_ROWS else ""
            cursor.execute(f"SELECT {selected} FROM {source}{limit}")
            for batch in cursor.fetch_record_batch():
                arrays = [_typed(batch.column(one.name), one) for one in fields]
                yield pa.record_batch(arrays, columns)

        table = open_arrow(database.label, database.kind, schema, scan)
        table.untyped = database.kind == "SQLite"
        if database.file:
            table.access = Access.of(database.file)
        yield table


def _only_table(database: Database, cursor: Any) -> str:
    cursor.execute(_SQLITE_TABLES if database.kind == "SQLite" else _TABLES)
    names: list[str] = [name for (name,) in cursor.fetchall()]
    if len(names) == 1 and database.file:
        return names[0]
    listed = ", ".join(map(repr, names[:20])) or "none"
    raise DataError(
        f"{database.label} is a database: set {option('query')}, or {option('table')} to one of "
        f"its tables: {listed}"
    )


def _selected(database: Database, field: Any) -> str:
    """Return the expression for a column. Types that Arrow lacks, such as enums, come as text."""
    name = quoted(field.name)
    if database.kind == "SQLite":
        return _SQLITE_TEXT.format(name)
    is_foreign = isinstance(field.type, pa.BaseExtensionType) or field.type == pa.binary()
    return f"{name}::text" if is_foreign and database.kind == "PostgreSQL" else name


def _typed(array: Any, field: Any) -> Any:
    """PostgreSQL's NUMERIC comes as text: make it the numbers that it is, if they stay exact."""
    if getattr(field.type, "type_name", None) != "numeric":
        return array
    texts = pc.replace_substring_regex(array, r"\.0*$", "")
    with suppress(pa.ArrowInvalid):
        return texts.cast(pa.int64())
    return texts if pc.all(pc.ascii_is_decimal(texts)).as_py() else texts.cast(pa.float64())
