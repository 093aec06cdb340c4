"""Text files: tables with a separator, and lists of each user's items."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from neuralcf.data.reading.database import Scratch, fetch, literal_path, stage
from neuralcf.data.reading.dialect import Dialect, find_dialect
from neuralcf.data.reading.options import Options, option
from neuralcf.data.reading.table import SAMPLE_ROWS, Column, Table
from neuralcf.errors import DataError
from neuralcf.text import FORMULA

_READ_CSV = """read_csv(?, auto_detect = false, header = false, compression = 'none',
    hive_partitioning = false, strict_mode = true, new_line = '\\n', store_rejects = true,
    delim = ?, skip = ?, columns = ?, quote = ?, escape = ?)"""


def first_lines(path: Path) -> list[str]:
    with path.open(encoding="utf-8") as file:
        return list(islice(file, SAMPLE_ROWS))


def open_delimited(path: Path, label: str, options: Options, scratch: Scratch) -> Table:
    if options.layout == "lists":
        return _open_lists(path, label, options.separator)
    dialect = find_dialect(first_lines(path), label, options)
    if options.layout is None and _holds_lists(dialect):
        return _open_lists(path, label)
    top = dialect.table[0][: len(dialect.sample)]
    names = [cell if dialect.has_header and cell else str(n + 1) for n, cell in enumerate(top)]

    def load(which: Sequence[int]) -> list[Column]:
        from neuralcf.data.reading.plain import read_plain  # It needs Numba.

        columns = read_plain(path, dialect, which, table.dates)
        if columns is None:
            _stage_every_line(_tidied(path, dialect, scratch.folder), dialect, which, scratch)
            columns = fetch(scratch, untyped=True)
        return [_unguarded(column) for column in columns]

    format = f"text separated by {dialect.separator!r}"
    table = Table(label, format, names, dialect.sample, load, dialect.has_header)
    table.left_out["above the table"] = len(dialect.rows) - len(dialect.table)
    return table


def _unguarded(column: Column) -> Column:
    """Take off the apostrophe that keeps a spreadsheet from running a cell as a formula."""
    if column.values.dtype != object or "'" not in "".join(column.values):
        return column
    texts = (
        text[1:] if text[:1] == "'" and re.match(FORMULA, text) else text for text in column.values
    )
    return replace(column, values=np.fromiter(texts, object))


def _tidied(path: Path, dialect: Dialect, folder: Path) -> Path:
    """The file, or a copy with the same line numbers and without what would mislead DuckDB.

    It skips a row too many after a quoted title of two lines, and sees no quote behind padding.
    """
    edge = re.escape(dialect.separator)
    padding = re.compile(r"^ +|(?<= ) +" if edge == r"\ " else f'(?:^|(?<={edge})) {{2,}}(?=")')
    is_padded = any(map(padding.search, dialect.lines))
    if not is_padded and '"' not in "".join(dialect.lines[: dialect.first_row]):
        return path
    target = folder / "tidied"
    with (
        path.open(encoding="utf-8") as file,
        target.open("w", encoding="utf-8", newline="\n") as copy,
    ):
        rows = islice(file, dialect.first_row, None)
        copy.write("\n" * dialect.first_row)
        copy.writelines((padding.sub("", line) for line in rows) if is_padded else rows)
    return target


def _stage_every_line(path: Path, dialect: Dialect, which: Sequence[int], scratch: Scratch) -> None:
    """Stage the rows under the first way of quoting that fits every line."""
    columns = {f"c{n}": "VARCHAR" for n in range(len(dialect.sample))}
    shape = [literal_path(path), dialect.separator, dialect.first_row, columns]
    faults = []
    for quoting in _quotings(dialect):
        scratch.database.execute("DROP TABLE IF EXISTS reject_errors")
        scratch.database.execute("DROP TABLE IF EXISTS reject_scans")
        stage(scratch, which, _READ_CSV, [*shape, *quoting])
        fault = scratch.database.execute(
            """SELECT line, error_type::VARCHAR, trim(csv_line, chr(10)) FROM reject_errors
            WHERE trim(csv_line, ?) != '' ORDER BY line, error_type LIMIT 1""",
            [f' \t\n\x1a"{dialect.separator}'],
        ).fetchone()
        if fault is None:
            return
        faults.append(fault)
    line, kind, text = max(faults)
    problem = {
        "MISSING COLUMNS": f"has fewer than the {len(columns)} cells of line {dialect.start + 1}",
        "TOO MANY COLUMNS": f"has more than the {len(columns)} cells of line {dialect.start + 1}",
        "UNQUOTED VALUE": "has a quote out of place",
    }.get(kind, "cannot be read")
    hint = f"; if each line lists a user's items, set {option('layout')} to lists"
    raise DataError(
        f"{dialect.label}, line {line} {problem}: {text[:80]!r}" + hint * (dialect.separator == " ")
    )


def _quotings(dialect: Dialect) -> list[tuple[str, str]]:
    """Pairs of quote and escape. Where nothing is in quotes, a quote may be a mere character."""
    edge = re.escape(dialect.separator)
    quoted = re.search(f'(^|{edge}) *"[^\n]*" *($|{edge})', "".join(dialect.lines), re.MULTILINE)
    return [('"', '"'), ('"', "\\")] + [("", "")] * (not quoted and dialect.separator not in ",;")


def _holds_lists(dialect: Dialect) -> bool:
    """Unlike a table's, LightGCN's lines differ in length, and each is another user's."""
    lines = [line.split() for line in dialect.lines if line.strip()]
    return (
        dialect.separator == " "
        and all(word.isdecimal() for line in lines for word in line)
        and len({line[0] for line in lines}) == len(lines)
        and max(Counter(map(len, lines)).values()) < 0.9 * len(lines)
    )


def _open_lists(path: Path, label: str, separator: str | None = None) -> Table:
    users, items, counts = [], [], []
    with path.open(encoding="utf-8") as file:
        for line in filter(str.strip, file):
            user, *listed = line.strip().split(separator)
            users.append(user)
            items += listed or [""]
            counts.append(len(listed) or 1)
    columns = {"user": np.repeat(np.array(users, object), counts), "item": np.array(items, object)}
    return Table.of_columns(
        label, "lists", {name: Column.of(cells, untyped=True) for name, cells in columns.items()}
    )
