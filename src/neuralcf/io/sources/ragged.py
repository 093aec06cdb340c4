"""Text files with a list of items on each line: after a user's id, or as a basket."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import repeat

from neuralcf.errors import DataError
from neuralcf.io.sources.dialect import Dialect
from neuralcf.io.sources.text import Text
from neuralcf.io.table import Table

_ITEM_HEADING = re.compile(r"(?i)(item|product)[ _]?(\d+|\(s\))")


def holds_lists(dialect: Dialect) -> bool:
    """Unlike a table's, LightGCN's lines differ in length, and each is another user's."""
    lines = [line.split() for line in dialect.lines.values()]
    return (
        dialect.separator == " "
        and all(word.isdecimal() for line in lines for word in line)
        and len({line[0] for line in lines}) == len(lines)
        and max(Counter(map(len, lines)).values()) < 0.9 * len(lines)
    )


def open_ragged(text: Text, dialect: Dialect, layout: str) -> Table:
    """Return a row for each listed item. A basket is a user, whose id is a running number."""
    users: list[str] = []
    items: list[str] = []
    rows = _rows(text, dialect)
    top = next(iter(dialect.rows.values()), [""])
    header = dialect.request.options.header
    is_named = len(top) > 1 and all(map(_ITEM_HEADING.fullmatch, top[1:]))
    # Without a header, "item1,item2" would be a basket, and those items would come again.
    if header or (header is None and is_named and not _recurs(top, dialect)):
        next(rows, None)
    for row in rows:
        user = row.pop(0) if layout == "lists" else str(next(dialect.request.basket_numbers))
        users += repeat(user, len(row) or 1)
        items += row or [""]
    table = Table.of_arrays(text.label, layout, {"user": users, "item": items})
    table.untyped, table.separator = True, dialect.separator
    return table


def _recurs(top: list[str], dialect: Dialect) -> bool:
    return any(set(top) & set(row) for row in list(dialect.rows.values())[1:])


def _rows(text: Text, dialect: Dialect) -> Iterator[list[str]]:
    """Yield the cells that are not blank, of each line that has any."""
    parse = partial(csv.reader, delimiter=dialect.delimiter, skipinitialspace=True, strict=True)
    for number, line in text.lines():
        cells = line.split(dialect.separator)
        if '"' in line:
            try:
                cells = next(parse([line.strip().replace(dialect.separator, dialect.delimiter)]))
            except csv.Error:
                raise DataError(f"{text.label}, line {number} has a quote out of place") from None
        if cells := [cell for cell in map(str.strip, cells) if cell]:
            yield cells
