"""Where a text table starts, what separates its cells, and whether it has a header."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from neuralcf.data.options import COLUMN_OPTIONS, option
from neuralcf.data.times import looks_like_date
from neuralcf.errors import DataError
from neuralcf.io.table import Request
from neuralcf.io.values import NUMBER, holds_dates, holds_numbers
from neuralcf.io.vocabulary import TOP_ROWS, candidates, layout_advice, plain

STAND_IN = "\x1f"
"""Parsers take a separator of one byte, so this takes the place of a longer one."""
_SEPARATORS = ("::", "\t", ";", ",", "|", " ")  # In a tie the first wins: 1;2;4,5 has three cells.
_EMPTY_OR_RULE = re.compile(r"|[-:+=]{4,}")  # Database shells and Markdown underline the header.


@dataclass
class Dialect:
    """The first lines of a file, as one separator divides them."""

    lines: dict[int, str]
    """Those that are not blank, by their numbers."""
    separator: str
    label: str
    request: Request

    @property
    def delimiter(self) -> str:
        return self.separator if len(self.separator.encode()) == 1 else STAND_IN

    @cached_property
    def rows(self) -> dict[int, list[str]]:
        """The rows that are not empty, by the number of the line on which each begins."""
        lines = (line.replace(self.separator, self.delimiter) for line in self.lines.values())
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        numbers, rows, lines_read = list(self.lines), {}, 0
        try:
            for row in reader:
                cells = [cell.replace(self.delimiter, self.separator).strip() for cell in row]
                if not _EMPTY_OR_RULE.fullmatch("".join(cells)):
                    rows[numbers[lines_read]] = cells
                lines_read = reader.line_num
        except csv.Error:  # A cell is too long for this module, so the sample ends here.
            rows[numbers[lines_read]] = self.lines[numbers[lines_read]][:1000].split(self.separator)
        return rows

    @cached_property
    def named_header(self) -> int | None:
        """The line that names two columns as people, or the options, name them."""
        if self.request.options.header is False:
            return None
        for number, row in list(self.rows.items())[:TOP_ROWS]:
            if self._known_names(row) >= 2:
                return number
            if len(row) > 1 and NUMBER.fullmatch(row[0]):  # The rows have begun.
                break
        return None

    @cached_property
    def start(self) -> int:
        """The line on which the table begins. A title has a single cell, which is no number."""
        if self.named_header is not None:
            return self.named_header
        for number, row in self.rows.items():
            if any(row[1:]) or NUMBER.fullmatch(row[0]):
                return number
        return min(self.rows, default=0)

    @cached_property
    def table(self) -> list[list[str]]:
        return [row for number, row in self.rows.items() if number >= self.start]

    @cached_property
    def regularity(self) -> float:
        """The share of rows that have the commonest width, of two cells or more."""
        widths = Counter(len(row) for row in self.rows.values() if len(row) > 1)
        return max(widths.values(), default=0) / max(len(self.rows), 1)

    @cached_property
    def first_row(self) -> int:
        """The line on which the rows begin."""
        below = [number for number in self.rows if number > self.start]
        return min(below, default=max(self.lines) + 1) if self.has_header else self.start

    @cached_property
    def sample(self) -> list[list[str]]:
        """The first cells of each column."""
        return self._columns(self.table[self.has_header :])

    @cached_property
    def has_header(self) -> bool:
        if self.request.options.header is not None:
            return self.request.options.header
        if self.named_header is not None or self.request.options.layout == "matrix":
            return True
        if len(self.table[0]) > 2 and candidates("user", self.table[0][:1], surest=True):
            return not any(letter.isdigit() for letter in self.table[0][0])
        columns = list(zip(self.table[0], self._columns(self.table[1:]), strict=False))
        if any(NUMBER.fullmatch(top) or looks_like_date(top) for top, _ in columns):
            return False
        if any(top and (holds_numbers(cells) or holds_dates(cells)) for top, cells in columns):
            return True
        if any(top and top in cells for top, cells in columns):
            return False
        if self._known_names(self.table[0]):
            return True
        has_earlier_width = len(self.request.earlier.columns) == len(self.sample_of_all)
        if has_earlier_width or any(letter.isdigit() for letter in "".join(self.table[0])):
            return False
        raise DataError(
            f"cannot tell whether line {self.start} of {self.label} is a header or a row: "
            f"set header= (--header or --no-header){layout_advice([], self.sample_of_all)}"
        )

    @cached_property
    def sample_of_all(self) -> list[list[str]]:
        """Like `sample`, with any header among the cells."""
        return self._columns(self.table)

    def _known_names(self, row: list[str]) -> int:
        given = [getattr(self.request.options, role) for role in COLUMN_OPTIONS]
        given += self.request.like.columns.values()
        keys = {plain(name) for name in given if isinstance(name, str) and not name.isdecimal()}
        known = {n for n, cell in enumerate(row) if cell and plain(cell) in keys}
        for role in ("user", "item", "time", "rating"):
            known.update(candidates(role, row))
        return len(known)

    def _columns(self, rows: list[list[str]]) -> list[list[str]]:
        top = self.table[0]
        named = max(n + 1 for n, cell in enumerate(top) if cell)
        # The header, or the rows, may end in a separator that the others lack.
        usual = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
        is_padding = not any(any(row[len(top) :]) for row in rows)
        width = max(named, usual if is_padding else min(len(top), usual))
        return [[row[n] if n < len(row) else "" for row in rows] for n in range(width)]


def find_dialect(lines: dict[int, str], label: str, request: Request) -> Dialect:
    """Return the first lines under the separator that divides them best."""
    separators = dict.fromkeys(filter(None, [request.earlier.separator, *_SEPARATORS]))
    if request.earlier.layout == "baskets" and request.earlier.separator != " ":
        del separators[" "]  # A night's baskets may each hold one item, such as "green tea".
    given = [request.options.separator] if request.options.separator else separators
    dialects = [Dialect(lines, separator, label, request) for separator in given]
    usable = [dialect for dialect in dialects if dialect.regularity]
    is_ragged = (request.options.layout or request.earlier.layout) in ("lists", "baskets")
    if not usable and is_ragged:
        return dialects[0]
    if not usable:
        raise DataError(
            f"{label} has one column, but needs a user and an item: check {option('separator')}"
        )

    def fit(dialect: Dialect) -> tuple[bool, bool, float]:
        """Names, titles and dates hold spaces too, so a space is the last resort."""
        is_named = dialect.named_header is not None
        divides_most = 2 * sum(len(row) > 1 for row in dialect.rows.values()) >= len(dialect.rows)
        is_enough = is_named or divides_most or is_ragged
        return dialect.separator != " " and is_enough, is_named, dialect.regularity

    return max(usable, key=fit)
