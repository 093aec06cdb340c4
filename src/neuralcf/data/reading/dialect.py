"""Where a text table starts, what separates its cells, and whether it has a header.

DuckDB's own sniffer is not used: it skips, in silence, any first lines that do not fit the rest.
"""

import csv
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from neuralcf.data.reading.options import COLUMN_OPTIONS, Options, option
from neuralcf.data.reading.values import NUMBER, holds_dates, holds_numbers
from neuralcf.data.reading.vocabulary import candidates, plain
from neuralcf.data.times import looks_like_date
from neuralcf.errors import DataError

_SEPARATORS = ("::", "\t", ";", ",", "|", " ")  # In a tie the first wins: 1;2;4,5 has three cells.
_LONGEST_TITLE = 30


@dataclass
class Dialect:
    """The first lines of a file, as one separator divides them."""

    lines: list[str]
    separator: str
    options: Options

    @cached_property
    def rows(self) -> dict[int, list[str]]:
        """The rows that are not empty, by the number of lines above each."""
        reader = csv.reader(
            (line.replace(self.separator, "\x1f") for line in self.lines),
            delimiter="\x1f",
            skipinitialspace=True,
        )
        rows, above = {}, 0
        with suppress(csv.Error):  # The full read reports the line.
            for row in reader:
                cells = [cell.replace("\x1f", self.separator).strip() for cell in row]
                if any(cells):
                    rows[above] = cells
                above = reader.line_num
        return rows

    @cached_property
    def named_header(self) -> int | None:
        """The line that names two columns as people, or the options, name them."""
        if self.options.header is False:
            return None
        top = list(self.rows.items())[:_LONGEST_TITLE]
        return next((above for above, row in top if self._known_names(row) >= 2), None)

    @cached_property
    def start(self) -> int:
        """The number of lines above the table. A title has a single cell, which is no number."""
        if self.named_header is not None:
            return self.named_header
        for above, row in self.rows.items():
            if any(row[1:]) or NUMBER.fullmatch(row[0]):
                return above
        return min(self.rows, default=0)

    @cached_property
    def table(self) -> list[list[str]]:
        return [row for above, row in self.rows.items() if above >= self.start]

    @cached_property
    def regularity(self) -> float:
        """The share of rows that have the commonest width, of two cells or more."""
        widths = Counter(len(row) for row in self.rows.values() if len(row) > 1)
        return max(widths.values(), default=0) / max(len(self.rows), 1)

    def columns(self, first_row: int) -> list[list[str]]:
        rows = [row for row in self.table[first_row:] if len(row) >= len(self.table[0])]
        return [[row[n] for row in rows] for n in range(len(self.table[0]))]

    def has_header(self, label: str) -> bool:
        if self.options.header is not None:
            return self.options.header
        if self.named_header is not None:
            return True
        columns = list(zip(self.table[0], self.columns(1), strict=True))
        if any(NUMBER.fullmatch(top) or looks_like_date(top) for top, _ in columns):
            return False
        if any(top and (holds_numbers(cells) or holds_dates(cells)) for top, cells in columns):
            return True
        if any(top and top in cells for top, cells in columns):
            return False
        if self._known_names(self.table[0]):
            return True
        if any(letter.isdigit() for letter in "".join(self.table[0])):
            return False
        raise DataError(
            f"cannot tell whether line {self.start + 1} of {label} is a header or a row: "
            "set header= (--header or --no-header)"
        )

    def _known_names(self, row: list[str]) -> int:
        given = [getattr(self.options, role) for role in COLUMN_OPTIONS]
        keys = {plain(name) for name in given if isinstance(name, str) and not name.isdecimal()}
        known = {n for n, cell in enumerate(row) if cell and plain(cell) in keys}
        for role in ("user", "item", "time", "rating"):
            known.update(candidates(role, row))
        is_data = any(NUMBER.fullmatch(cell) or looks_like_date(cell) for cell in row)
        return 0 if is_data and len(known) < 3 and not self._names_both_ids(row) else len(known)

    @staticmethod
    def _names_both_ids(row: list[str]) -> bool:
        return bool(candidates("user", row) and candidates("item", row))


def find_dialect(lines: list[str], label: str, options: Options) -> Dialect:
    separators = [options.separator] if options.separator else _SEPARATORS
    dialects = [Dialect(lines, separator, options) for separator in separators]
    usable = [dialect for dialect in dialects if dialect.regularity]
    if not usable:
        raise DataError(
            f"{label} has one column, but needs a user and an item: check {option('separator')}"
        )
    # Names, titles and dates hold spaces too, so a space is the last resort.
    return max(
        usable,
        key=lambda one: (
            one.separator != " " and (one.named_header is not None or one.regularity >= 0.5),
            one.named_header is not None,
            one.regularity,
        ),
    )
