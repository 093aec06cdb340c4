"""Choosing rows: conditions on columns, and minimum counts."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from neuralcf.arrays import Array
from neuralcf.data.interactions import Interactions
from neuralcf.data.reading.options import option
from neuralcf.data.reading.table import Column
from neuralcf.data.reading.values import NUMBER, as_numbers, as_times
from neuralcf.data.times import instant, looks_like_date
from neuralcf.errors import SettingError

_ORDERINGS: dict[str, Callable[[Any, Any], Array]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class Condition(NamedTuple):
    """A column compared with a value. It is parsed, and never run as code."""

    column: str
    sign: str
    values: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.column} {self.sign} {' or '.join(one or 'blank' for one in self.values)}"

    @property
    def compares_text(self) -> bool:
        return self.sign not in _ORDERINGS

    def holds(self, column: Column, date_order: str | None) -> Array:
        """Marks the rows that meet the condition. A blank is neither more nor less than a value."""
        if not self.compares_text:
            (value,) = self.values
            if column.blank().all():
                return np.zeros(len(column), bool)
            if looks_like_date(value):
                cells = as_times(column, self.column, date_order)
            else:
                cells = as_numbers(column, self.column)
            return _ORDERINGS[self.sign](cells, instant(value, cells[~np.isnan(cells)]))
        text = column.as_text()
        wanted = set(map(_comparable, self.values))
        equal = text.by_row(np.array([_comparable(cell) in wanted for cell in text.values], bool))
        return equal if self.sign == "=" else ~equal


def parse_conditions(texts: list[str]) -> list[Condition]:
    """Every condition must hold, except that several `=` on one column are alternatives."""
    conditions: dict[tuple[str, ...], Condition] = {}
    for text in texts:
        parts = re.fullmatch(r"""\s*(.+?)\s*(<=|>=|!=|==?|<|>)\s*(["']?)(.*?)\3\s*""", text)
        column, sign, _, value = parts.groups() if parts else [""] * 4
        if not parts or (
            sign in _ORDERINGS and not (NUMBER.fullmatch(value) or looks_like_date(value))
        ):
            raise SettingError(
                f"{option('where')} takes one comparison at a time, such as 'quantity>0', "
                f"'event=purchase' or 'date>=2024-01-31', not {text!r}"
                + (". In a shell, put it in quotes" if not parts else "")
            )
        sign = sign.replace("==", "=")
        key = (column,) if sign == "=" else (column, sign, value)
        earlier = conditions[key].values if sign == "=" and key in conditions else ()
        conditions[key] = Condition(column, sign, (*earlier, value))
    return list(conditions.values())


def with_minimum_counts(events: Interactions, user_items: int, item_users: int) -> Array:
    """Marks the largest set of rows in which every user and item has enough distinct partners."""
    users, items = events.users[events.starts_pair], events.items[events.starts_pair]
    while True:
        good_users = np.bincount(users, minlength=events.n_users) >= user_items
        good_items = np.bincount(items, minlength=events.n_items) >= item_users
        keep = good_users[users] & good_items[items]
        if keep.all():
            return np.asarray(good_users[events.users] & good_items[events.items])
        users, items = users[keep], items[keep]


def _comparable(text: str) -> str:
    """5 equals 5.0, but as with ids 7 does not equal 007."""
    if NUMBER.fullmatch(text) and "." in text and "e" not in text.lower():
        return text.rstrip("0").rstrip(".")
    return text.lower() if text.lower() in ("true", "false") else text
