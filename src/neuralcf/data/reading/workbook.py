"""A spreadsheet as CSV, so that its title, header and ids are treated like any other file's."""

import csv
from pathlib import Path

from neuralcf.data.ids import spell
from neuralcf.data.reading.options import option
from neuralcf.data.reading.vocabulary import candidates
from neuralcf.errors import DataError


def sheet_as_csv(path: Path, label: str, folder: Path, sheet: str | None) -> Path:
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
        filled = [rows for rows in filled if any(candidates("user", row) for row in rows[:30])]
    if len(filled) != 1:
        raise DataError(
            f"cannot tell which sheet of {label} has the rows: "
            f"set {option('sheet')} to one of {', '.join(map(repr, titles))}"
        )
    target = folder / "sheet"
    with target.open("w", encoding="utf-8", newline="") as copy:
        csv.writer(copy, lineterminator="\n").writerows(filled[0])
    return target
