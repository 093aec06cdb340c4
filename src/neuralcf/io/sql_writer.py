"""Replacing the rows of a database's table in one transaction."""

from collections.abc import Iterable
from typing import Any

from neuralcf.access import Access
from neuralcf.errors import OutputError
from neuralcf.io.database import Database, quoted, quoted_table

_STAGE = "neuralcf_new_rows"
# Text needs no cast, and one would cut a value that is too long instead of refusing it.
_TYPES_BUT_TEXT = """SELECT attname::text, format_type(atttypid, -1)
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = $1::text::regclass AND typcategory <> 'S'"""


def replace_rows(database: Database, name: str, tables: Iterable[Any], access: Access) -> None:
    """The rows go to a temporary table first, so the real one is locked only for the swap.

    The table itself stays, and so do its types, indexes, grants and the views on it.
    """
    new_file = database.file if database.file and not database.file.exists() else None
    try:
        with database.cursor(OutputError, to_write=True) as cursor:
            if new_file:
                access.apply(new_file)
            _swap(cursor, database.kind, name, _staged(cursor, tables))
    finally:
        if new_file and new_file.exists() and not new_file.stat().st_size:
            new_file.unlink()


def _staged(cursor: Any, tables: Iterable[Any]) -> Any:
    """Put the rows in a temporary table, with the columns c0, c1 and so on. Return their schema."""
    mode = "create"
    for table in tables:
        # The drivers do not all quote the names that they are given.
        numbered = table.rename_columns([f"c{n}" for n in range(table.num_columns)])
        cursor.adbc_ingest(_STAGE, numbered, mode, temporary=True)
        mode = "append"
    return table.schema


def _swap(cursor: Any, kind: str, name: str, schema: Any) -> None:
    target, names = quoted_table(name, cursor, kind), list(map(quoted, schema.names))
    values = [f"c{n}" for n in range(len(names))]
    named = ", ".join(map("{} AS {}".format, values, names))
    cursor.execute(f"CREATE TABLE IF NOT EXISTS {target} AS SELECT {named} FROM {_STAGE} LIMIT 0")
    if kind == "PostgreSQL":
        # Readers go on. Without it, two writers would each keep their own rows.
        cursor.execute(f"LOCK TABLE {target} IN EXCLUSIVE MODE")
        # Unlike the others, it does not take text for a column of UUIDs, enums or JSON unasked.
        types = dict(cursor.execute(_TYPES_BUT_TEXT, [target]).fetchall())
        for n, field in enumerate(schema):
            if field.type == "string" and field.name in types:
                values[n] += f"::{types[field.name]}"
    cursor.execute(f"DELETE FROM {target}")
    rows = f"SELECT {', '.join(values)} FROM {_STAGE}"
    cursor.execute(f"INSERT INTO {target} ({', '.join(names)}) {rows}")
