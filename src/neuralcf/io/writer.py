"""`write`: a table to a file, to standard output or to a database, whole or not at all."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import PurePath
from typing import IO, TYPE_CHECKING, Any

from neuralcf.access import PUBLIC, Access
from neuralcf.data.interactions import Interactions
from neuralcf.errors import DataError, OutputError, SettingError
from neuralcf.files import check_output, replacing, writing_errors
from neuralcf.io.database import Database
from neuralcf.io.formats import FORMATS, Format, as_database_table
from neuralcf.io.sql_writer import replace_rows
from neuralcf.locations import Location, label_of

if TYPE_CHECKING:
    import pandas as pd


def write(frame: Any, destination: Location, *, table: str | None = None) -> int:
    """Write a table, whole or not at all, and return the number of rows.

    Args:
        frame: A pandas, Polars or Arrow table, such as `recommend` gives, or rows from `read`.
        destination: A path or an object store's URL that ends in .csv, .tsv, .parquet, .jsonl or
            .json, the text formats also with .gz; "-" for CSV on standard output; or a database's
            URL or file.
        table: The database's table. It is made if need be, and its rows are replaced in one
            transaction.
    """
    import pandas as pd
    import pyarrow as pa

    access = frame.reading.access if isinstance(frame, Interactions) else PUBLIC
    if isinstance(frame, Interactions):
        frame = frame.to_pandas()
    elif not isinstance(frame, pd.DataFrame):
        if not hasattr(frame, "__arrow_c_stream__"):
            kind = type(frame).__name__
            raise DataError(f"cannot write a {kind}: give a pandas, Polars or Arrow table")
        frame = pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype)
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    if frame.columns.has_duplicates or frame.columns.empty:
        raise DataError("a table to write needs columns, each with a name of its own")
    return write_pieces([frame], destination, table, access)


def check_destination(
    destination: Location, table: str | None, inputs: Iterable[Location] = ()
) -> None:
    """Fail now, rather than after the work, if a table cannot or must not be written there."""
    if database := _database_at(destination, table):
        if database.file is None:
            with database.cursor(OutputError, to_write=True):
                return
        destination = database.file
    else:
        _format_of(destination)
    if destination != "-":
        check_output(destination, inputs)


def write_pieces(
    pieces: Iterable["pd.DataFrame"], destination: Location, table: str | None, access: Access
) -> int:
    """Write the rows of one or more frames as they come, and return their number."""
    rows = 0

    def counted() -> Iterator["pd.DataFrame"]:
        nonlocal rows
        for piece in pieces:
            rows += len(piece)
            yield piece

    if database := _database_at(destination, table):
        assert table is not None, "`_database_at` checks this"
        tables = (as_database_table(piece) for piece in counted())
        replace_rows(database, table, tables, access)
        return rows
    format = _format_of(destination)
    with (
        writing_errors("standard output" if destination == "-" else destination),
        ExitStack() as stack,
    ):
        file: IO[bytes] = sys.stdout.buffer
        if destination != "-":
            file = stack.enter_context(
                stack.enter_context(replacing(destination, access)).open("wb")
            )
        if label_of(destination).lower().endswith(".gz"):
            import pyarrow as pa

            file = stack.enter_context(pa.CompressedOutputStream(file, "gzip"))
        format(counted(), file)
        file.flush()
    return rows


def _database_at(destination: Location, table: str | None) -> Database | None:
    with writing_errors(destination):
        database = Database.at(destination, to_write=True)
    if database and table is None:
        raise SettingError(f"{database.label} is a database: name the table (table=, --table)")
    if table is not None and not database:
        raise SettingError(
            f"table= (--table) is for databases, and {label_of(destination)} is none"
        )
    return database


def _format_of(destination: Location) -> Format:
    name = "rows.csv" if destination == "-" else label_of(destination).lower()
    suffix = PurePath(name.removesuffix(".gz")).suffix
    if suffix not in FORMATS or name.endswith(".parquet.gz"):
        endings = ", ".join(FORMATS)
        raise OutputError(f"cannot tell a format from {label_of(destination)}: end it in {endings}")
    return FORMATS[suffix]
