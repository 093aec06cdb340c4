"""Opening any source as a `Table`. To add a kind, write its `open_` function and list it here."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from neuralcf.errors import DataError, SettingError
from neuralcf.io.database import Database
from neuralcf.io.sources import typed
from neuralcf.io.sources.files import OpenFile, open_file, opened, reading_errors
from neuralcf.io.sources.folders import files_in, open_folder
from neuralcf.io.sources.matrix import open_sparse, unpivoted
from neuralcf.io.sources.sql import open_sql
from neuralcf.io.table import Request, Table
from neuralcf.io.vocabulary import candidates
from neuralcf.locations import label_of


@contextmanager
def open_table(source: Any, request: Request) -> Iterator[Table]:
    """Yield a source as a table, whose batches can be read until the block ends."""
    layout = request.options.layout
    with ExitStack() as stack:
        table = _open(source, request, stack)
        if layout in ("lists", "baskets") and table.has_rows and table.format != layout:
            raise SettingError(f"layout={layout!r} is for text files, and {table.label} is none")
        was_matrix = request.earlier.format == "matrix" and not candidates("item", table.names)
        yield unpivoted(table) if layout == "matrix" or (was_matrix and not layout) else table


def _open(source: Any, request: Request, stack: ExitStack) -> Table:
    options = request.options
    is_location = isinstance(source, str | os.PathLike) and source != "-"
    if is_location:
        with reading_errors(label_of(source)):
            database = Database.at(source)
        if database:
            return stack.enter_context(open_sql(database, options))
        if (files := files_in(source)) is not None:
            table = stack.enter_context(open_folder(source, files, request))
        else:
            table = open_file(stack.enter_context(opened(source)), request)
    elif isinstance(source, str | OpenFile):
        table = open_file(stack.enter_context(opened(source)), request)
    else:
        stack.enter_context(reading_errors("the table"))
        table = _open_in_memory(source, options.layout)
    if options.table is not None or options.query is not None:
        raise SettingError(f"table= and query= are for databases, and {table.label} is none")
    return table


def _open_in_memory(source: Any, layout: str | None) -> Table:
    """A library that is not imported yet cannot have made the source."""

    def is_a(module: str, name: str) -> bool:
        return module in sys.modules and isinstance(source, getattr(sys.modules[module], name))

    if is_a("pandas", "DataFrame"):
        return typed.open_frame(source, layout)
    if is_a("polars", "LazyFrame"):
        return typed.open_lazy_frame(source)
    if is_a("pyarrow.dataset", "Dataset"):
        return typed.open_dataset(source)
    if (is_a("scipy.sparse", "sparray") or is_a("scipy.sparse", "spmatrix")) and source.ndim == 2:
        return open_sparse(source)
    if hasattr(source, "__arrow_c_stream__"):
        return typed.open_stream(source)
    raise DataError(
        f"cannot read a {type(source).__name__}: give a path or a URL, a pandas, Polars or Arrow "
        "table, or a SciPy sparse matrix"
    )
