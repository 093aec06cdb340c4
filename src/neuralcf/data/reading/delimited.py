"""Text files: tables with a separator, and lists of each user's items."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from neuralcf.data.reading.database import Scratch, fetch, literal_path, stage
from neuralcf.data.reading.dialect import Dialect, find_dialect
from neuralcf.data.reading.options import Options
from neuralcf.data.reading.table import SAMPLE_ROWS, Column, Table
from neuralcf.errors import DataError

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
    has_header = dialect.has_header(label)
    top = dialect.table[0]
    names = [cell if has_header and cell else str(n + 1) for n, cell in enumerate(top)]

    def load(which: Sequence[int]) -> list[Column]:
        _stage_every_line(path, label, dialect, has_header, which, scratch)
        return fetch(scratch, untyped=True)

    format = f"text separated by {dialect.separator!r}"
    table = Table(label, format, names, dialect.columns(has_header), load, has_header)
    table.left_out["above the table"] = len(dialect.rows) - len(dialect.table)
    return table


def _stage_every_line(
    path: Path, label: str, dialect: Dialect, header: bool, which: Sequence[int], scratch: Scratch
) -> None:
    """Stage the rows under the first way of quoting that fits every line."""
    columns = {f"c{n}": "VARCHAR" for n in range(len(dialect.table[0]))}
    shape = [literal_path(path), dialect.separator, dialect.start + header, columns]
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
    raise DataError(f"{label}, line {line} {problem}: {text[:80]!r}")


def _quotings(dialect: Dialect) -> list[tuple[str, str]]:
    """Pairs of quote and escape. Where nothing is in quotes, a quote may be a mere character."""
    edge = re.escape(dialect.separator)
    quoted = re.search(f'(^|{edge}) *"[^\n]*" *($|{edge})', "".join(dialect.lines), re.MULTILINE)
    return [('"', '"'), ('"', "\\")] + [("", "")] * (not quoted and dialect.separator not in ",;")


def _holds_lists(dialect: Dialect) -> bool:
    """LightGCN's lines of a user and their items differ in length, unlike a table's."""
    lengths = Counter(len(line.split()) for line in dialect.lines if line.strip())
    spaced = dialect.separator in " \t" and dialect.named_header is None
    numeric = all(word.isdecimal() for line in dialect.lines for word in line.split())
    return spaced and numeric and len(lengths) > 2 and max(lengths.values()) < 0.9 * lengths.total()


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
