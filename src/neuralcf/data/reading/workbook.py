"""A spreadsheet as CSV, so that its title, header and ids are treated like any other file's."""

import csv
from pathlib import Path

from neuralcf.data.ids import spell
from neuralcf.data.reading.options import option
from neuralcf.data.reading.vocabulary import TOP_ROWS, candidates
from neuralcf.errors import DataError


def sheet_as_csv(path: Path, label: str, folder: Path, sheet: str | None, about: str) -> Path:
    """`about` is "events", "user" or "item": what the wanted sheet has a row for."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            titles = book.sheet_names
            chosen = [title for title in titles if sheet in (None, title)]
            opened = (book.get_sheet_by_name(title, load_merged_cells=False) for title in chosen)
            sheets = [[list(map(spell, row)) for row in one.to_python()] for one in opened]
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
    target = folder / "sheet"
    with target.open("w", encoding="utf-8", newline="") as copy:
        csv.writer(copy, lineterminator="\n").writerows(filled[0])
    return target


def _fit(rows: list[list[str]], about: str) -> int:
    """A log's header names users and items. A table about one of them does not name the other."""
    top = rows[:TOP_ROWS]
    named = {role for role in ("user", "item") if any(candidates(role, row) for row in top)}
    if about == "events":
        return len(named) * ("user" in named)
    return int(named == {about})
