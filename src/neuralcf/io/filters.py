"""Choosing rows: conditions on columns, and minimum counts."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from neuralcf.arrays import Array
from neuralcf.data.clock import as_dates, instant
from neuralcf.data.interactions import Interactions
from neuralcf.data.options import option
from neuralcf.data.times import looks_like_date
from neuralcf.errors import SettingError
from neuralcf.io.columns import Column
from neuralcf.io.values import NUMBER, as_numbers, as_times, holds_dates
from neuralcf.io.vocabulary import candidates, plain

_MONTH = r"\d{4}-\d\d"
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
    def compares_dates(self) -> bool:
        return all(map(looks_like_date, self.values))

    def holds(self, column: Column, date_order: str | None, time_heading: str) -> Array:
        """Marks the rows that meet the condition. A blank is neither more nor less than a value."""
        if self.sign not in _ORDERINGS:
            equal = self._equals(column, date_order)
            return equal if self.sign == "=" else ~equal
        (value,) = self.values
        if column.blank().all():
            return np.zeros(len(column), bool)
        # Only a time has a unit to convert: a large amount or order number is no epoch time.
        is_time = plain(self.column) == plain(time_heading) or candidates("time", [self.column])
        if self.compares_dates or is_time or _holds_dates(column):
            cells = as_times(column, self.column, date_order)
            limit = instant(value if self.compares_dates else _number(value), cells)
            return _ORDERINGS[self.sign](cells, limit)
        return _ORDERINGS[self.sign](as_numbers(column, self.column), _number(value))

    def _equals(self, column: Column, date_order: str | None) -> Array:
        """Dates are compared as times, however they are stored. A day stands for all of it."""
        is_timed = column.values.dtype != object or _holds_dates(column)
        if self.compares_dates and is_timed and not column.blank().all():
            cells = as_times(column, self.column, date_order)
            times = cells if (dates := as_dates(cells)) is None else dates
            equal = np.zeros(len(column), bool)
            for value in self.values:
                moment = instant(value, times)  # It refuses numbers that are no epoch times.
                unit = "ns" if ":" in value else "M" if re.fullmatch(_MONTH, value) else "D"
                equal |= times.astype(f"M8[{unit}]") == moment.astype(f"M8[{unit}]")
            return equal
        text = column.as_text()
        wanted = set(map(_comparable, self.values))
        return text.by_row(np.array([_comparable(cell) in wanted for cell in text.values], bool))


def _holds_dates(column: Column) -> bool:
    kind = column.values.dtype.kind
    return kind == "M" or (kind == "O" and holds_dates(list(column.values)))


def _number(text: str) -> int | float:
    return int(text) if re.fullmatch(r"[+-]?[0-9]+", text) else float(text.replace(",", "."))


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
    """5 equals 5.0 and true equals 1, but as with ids 7 does not equal 007."""
    if NUMBER.fullmatch(text) and "." in text and "e" not in text.lower():
        return text.rstrip("0").rstrip(".")
    return {"true": "1", "false": "0"}.get(text.lower(), text)
