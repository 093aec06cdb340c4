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
from neuralcf.data.reading.vocabulary import TOP_ROWS, candidates, plain
from neuralcf.data.times import looks_like_date
from neuralcf.errors import DataError

_SEPARATORS = ("::", "\t", ";", ",", "|", " ")  # In a tie the first wins: 1;2;4,5 has three cells.


@dataclass
class Dialect:
    """The first lines of a file, as one separator divides them."""

    lines: list[str]
    separator: str
    label: str
    options: Options

    @cached_property
    def rows(self) -> dict[int, list[str]]:
        """The rows that are not empty, by the number of lines above each."""
        delimiter = self.separator if len(self.separator) == 1 else "\x1f"  # csv takes no "::".
        lines = (line.replace(self.separator, delimiter) for line in self.lines)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows, above = {}, 0
        with suppress(csv.Error):  # The full read reports the line.
            for row in reader:
                cells = [cell.replace(delimiter, self.separator).strip() for cell in row]
                if any(cells):
                    rows[above] = cells
                above = reader.line_num
        return rows

    @cached_property
    def named_header(self) -> int | None:
        """The line that names two columns as people, or the options, name them."""
        if self.options.header is False:
            return None
        for above, row in list(self.rows.items())[:TOP_ROWS]:
            if self._known_names(row) >= 2:
                return above
            if len(row) > 1 and NUMBER.fullmatch(row[0]):  # The rows have begun.
                break
        return None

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

    @cached_property
    def first_row(self) -> int:
        """The number of lines above the rows."""
        below = [above for above in self.rows if above > self.start]
        return min(below, default=len(self.lines)) if self.has_header else self.start

    @cached_property
    def sample(self) -> list[list[str]]:
        """The first cells of each column."""
        return self._columns(self.table[self.has_header :])

    @cached_property
    def has_header(self) -> bool:
        if self.options.header is not None:
            return self.options.header
        if self.named_header is not None:
            return True
        columns = list(zip(self.table[0], self._columns(self.table[1:]), strict=False))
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
            f"cannot tell whether line {self.start + 1} of {self.label} is a header or a row: "
            "set header= (--header or --no-header)"
        )

    def _known_names(self, row: list[str]) -> int:
        given = [getattr(self.options, role) for role in COLUMN_OPTIONS]
        keys = {plain(name) for name in given if isinstance(name, str) and not name.isdecimal()}
        known = {n for n, cell in enumerate(row) if cell and plain(cell) in keys}
        for role in ("user", "item", "time", "rating"):
            known.update(candidates(role, row))
        return len(known)

    def _columns(self, rows: list[list[str]]) -> list[list[str]]:
        top = self.table[0]
        named = max(n + 1 for n, cell in enumerate(top) if cell)
        # A header may end in a separator that the rows lack.
        width = max(named, min(len(top), max(map(len, rows), default=0)))
        return [[row[n] if n < len(row) else "" for row in rows] for n in range(width)]


def find_dialect(lines: list[str], label: str, options: Options) -> Dialect:
    separators = [options.separator] if options.separator else _SEPARATORS
    dialects = [Dialect(lines, separator, label, options) for separator in separators]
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
