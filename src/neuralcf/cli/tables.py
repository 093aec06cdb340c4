"""Tables on their way out: to the screen or, whole or not at all, to a file."""

import json
import sys
import tempfile
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from neuralcf.cli.console import show_table
from neuralcf.errors import OutputError
from neuralcf.files import FilePath, check_output, replacing
from neuralcf.text import FORMULA

if TYPE_CHECKING:
    import pandas as pd

Piece: TypeAlias = dict[str, Any]
"""Some rows of a table: an array for each column."""

_FORMATS = {
    ".csv": "FORMAT csv",
    ".tsv": "FORMAT csv, DELIMITER '\t'",
    ".parquet": "FORMAT parquet",
    ".jsonl": "FORMAT json",
    ".json": "FORMAT json, ARRAY true",
}


def piece_of(frame: "pd.DataFrame") -> Piece:
    return {str(name): column.to_numpy() for name, column in frame.items()}


def coded(values: Any, codes: Any) -> Any:
    """The column `values[codes]`, in which each text is held, guarded and handed over only once."""
    import pandas as pd

    return pd.Categorical(values).take(codes) if values.dtype == object else values[codes]


def print_table(pieces: Iterable[Piece], as_json: bool) -> None:
    separator = "["
    for piece in pieces:
        rows = zip(*(column.tolist() for column in piece.values()), strict=True)
        if not as_json:
            show_table(list(piece), rows)
        elif records := [dict(zip(piece, row, strict=True)) for row in rows]:
            sys.stdout.write(separator + json.dumps(records)[1:-1])
            separator = ", "
    if as_json:
        print("[]" if separator == "[" else "]")


def check_table_output(path: Path, inputs: Iterable[FilePath]) -> None:
    check_output(path, inputs)
    _format_of(path)


def _format_of(path: Path) -> str:
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in _FORMATS:
        raise OutputError(f"cannot tell a format from {path}: end it in {', '.join(_FORMATS)}")
    return _FORMATS[suffix] + ", COMPRESSION gzip" * name.endswith(".gz")


def write_table(path: Path, pieces: Iterable[Piece]) -> int:
    """Write one or more pieces in the format that the name gives. Returns the rows written."""
    import duckdb
    import pandas as pd

    options, rows, frames = _format_of(path), 0, map(pd.DataFrame, pieces)
    first = list(islice(frames, 2))
    source = "piece" if len(first) == 1 else "rows"  # A lone piece is written from where it is.
    with replacing(path) as draft, tempfile.TemporaryDirectory() as folder:
        try:
            # A database on disk, so that the rows need not fit in memory together.
            with duckdb.connect(Path(folder, "rows.duckdb")) as database:
                database.execute("SET enable_progress_bar = false")
                for piece in chain(first, frames):
                    database.register("piece", _as_text(piece) if "csv" in options else piece)
                    if source == "rows":
                        verb = "INSERT INTO rows" if rows else "CREATE OR REPLACE TABLE rows AS"
                        database.execute(f"{verb} FROM piece")
                    rows += len(piece)
                query = f"COPY {source} TO ? ({options}, USE_TMP_FILE false)"
                database.execute(query, [str(draft)])
        except duckdb.IOException as error:
            raise OSError(error) from error
    return rows


def _as_text(piece: "pd.DataFrame") -> "pd.DataFrame":
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""

    def guarded(texts: Any) -> Any:
        if texts.dtype == "category":
            return texts.cat.rename_categories(guarded(texts.cat.categories))
        return texts.astype(str).str.replace(FORMULA, r"'\1", regex=True)

    texts = [name for name in piece.columns if piece[name].dtype.kind == "O"]
    return piece.assign(**{name: guarded(piece[name]) for name in texts})
