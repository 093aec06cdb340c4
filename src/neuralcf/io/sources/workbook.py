"""A spreadsheet as CSV, so that its title, header and ids are treated like any other file's."""

import csv
from io import BytesIO, StringIO
from typing import IO

from neuralcf.data.ids import spell
from neuralcf.data.options import option
from neuralcf.errors import DataError
from neuralcf.io.vocabulary import TOP_ROWS, candidates

_FIRST_INEXACT = 1e15  # Excel keeps 15 digits of a number.


def sheet_as_csv(file: IO[bytes], label: str, sheet: str | None, about: str) -> IO[bytes]:
    """`about` is "events", "user" or "item": what the wanted sheet has a row for."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_filelike(BytesIO(file.read())) as book:
            titles = book.sheet_names
            chosen = [title for title in titles if sheet in (None, title)]
            opened = (book.get_sheet_by_name(title, load_merged_cells=False) for title in chosen)
            sheets = [[list(map(_spelled, row)) for row in one.to_python()] for one in opened]
    except CalamineError as error:
        raise DataError(
            f"cannot read {label} as a workbook; if it is an archive, unpack it"
        ) from error
    filled = [rows for rows in sheets if rows]
    if len(filled) > 1:
        best = max(_fit(rows, about) for rows in filled)
        filled = [rows for rows in filled if _fit(rows, about) == best]
    if len(filled) != 1:
        what, names = "rows" if about == "events" else f"{about}s", ", ".join(map(repr, titles))
        how = f"set {option('sheet')} to" if about == "events" else "save by itself"
        raise DataError(f"cannot tell which sheet of {label} has the {what}: {how} one of {names}")
    csv.writer(text := StringIO(), lineterminator="\n").writerows(filled[0])
    return BytesIO(text.getvalue().encode())


def _spelled(cell: object) -> str:
    """A number that may have lost digits shows it, as 9.91214e+15, and is refused as an id."""
    is_inexact = isinstance(cell, int | float) and abs(cell) >= _FIRST_INEXACT
    return f"{cell:.16e}" if is_inexact else spell(cell)


def _fit(rows: list[list[str]], about: str) -> int:
    """A log's header names users and items. A table about one of them does not name the other."""
    top = rows[:TOP_ROWS]
    named = {role for role in ("user", "item") if any(candidates(role, row) for row in top)}
    if about == "events":
        return len(named) * ("user" in named)
    return int(named == {about})
