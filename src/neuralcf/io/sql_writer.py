"""Replacing the rows of a database's table in one transaction."""

from collections.abc import Iterable
from typing import Any

from neuralcf.access import Access
from neuralcf.errors import OutputError
from neuralcf.io.database import Database, quoted, quoted_table

_STAGE = "neuralcf_new_rows"


def replace_rows(database: Database, name: str, tables: Iterable[Any], access: Access) -> None:
    """The rows go to a temporary table first, so the real one is locked only for the swap.

    The table itself stays, and so do its types, indexes, grants and the views on it.
    """
    file = database.file
    is_new = file is not None and not file.exists()
    with database.cursor(OutputError, to_write=True) as cursor:
        if file and is_new:
            access.apply(file, file)
        target, mode = quoted_table(name, cursor, database.kind), "create"
        for table in tables:
            # The drivers do not all quote the names that they are given.
            numbered = table.rename_columns([f"c{n}" for n in range(table.num_columns)])
            cursor.adbc_ingest(_STAGE, numbered, mode, temporary=True)
            names, mode = list(map(quoted, table.column_names)), "append"
        selected = ", ".join(f"c{n} AS {one}" for n, one in enumerate(names))
        rows = f"SELECT {selected} FROM {_STAGE}"
        cursor.execute(f"CREATE TABLE IF NOT EXISTS {target} AS {rows} LIMIT 0")
        if database.kind == "PostgreSQL":
            # Readers go on. Without it, two writers would each keep their own rows.
            cursor.execute(f"LOCK TABLE {target} IN EXCLUSIVE MODE")
        cursor.execute(f"DELETE FROM {target}")
        cursor.execute(f"INSERT INTO {target} ({', '.join(names)}) {rows}")
