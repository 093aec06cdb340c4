"""Columns as ids, numbers and times."""

import re

import numpy as np

from neuralcf.arrays import Array, Codes, is_compact, ranked
from neuralcf.data.ids import IdMap, as_integers
from neuralcf.data.reading.options import option
from neuralcf.data.reading.table import Column
from neuralcf.data.times import in_nanoseconds, looks_like_date, parse_dates
from neuralcf.errors import DataError

NUMBER = re.compile(r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?")
_ZERO_DECIMALS = re.compile(r"[.,]0{1,2}$")  # Three zeros could be thousands.
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def as_ids(column: Column, name: str) -> tuple[IdMap, Codes]:
    """The id map of a column without blanks, and each row's code."""
    import pandas as pd

    values = column.values
    if values.dtype.kind == "f" and np.abs(values).max() > 2 ** (np.finfo(values.dtype).nmant + 1):
        raise DataError(
            f"the ids in {name!r} are floating-point numbers too large to be exact: "
            "load that column as text or as integers"
        )
    if values.dtype.kind != "i":
        column = column.as_text()
        values = _whole_numbers(column.values) if column.untyped else column.values
    if values.dtype == object and "\n" in "".join(values):
        broken = next(value for value in values if "\n" in value)
        raise DataError(f"the id {broken[:40]!r} in {name!r} spans lines: is a quote left open?")
    if is_compact(values):
        numbers, codes = ranked(values)
        return IdMap(numbers), column.by_row(codes)
    positions, distinct = pd.factorize(values)
    ids, codes = IdMap.numbering(distinct if values.dtype == object else distinct.astype(np.int64))
    return ids, column.by_row(codes[positions])


def as_numbers(column: Column, name: str) -> Array:
    """Each row's number: `int64` if all are written as such, else `float64` with NaN for blanks."""
    values = column.values
    if values.dtype.kind in "if":
        return column.by_row(values.astype(f"{values.dtype.kind}8", copy=False))
    column = column.as_text()
    texts = [{"True": "1", "False": "0"}.get(text.title(), text) for text in column.values]
    if wrong := next((text for text in texts if text and not NUMBER.fullmatch(text)), None):
        raise DataError(f"{wrong!r} in the column {name!r} is not a number")
    commas, points = ([text for text in texts if mark in text] for mark in ",.")
    # A point alone is a decimal point. Beside decimal commas, it may well mark thousands.
    for word, marked in ("comma", commas), ("point", points if commas else []):
        if marked and all(map(_THOUSANDS_OR_DECIMALS.fullmatch, marked)):
            raise DataError(
                f"the {word} of {marked[0]!r} in the column {name!r} could mark thousands or "
                "decimals: save the numbers without separators of thousands"
            )
    numbers = as_integers(texts)
    if numbers is None:
        numbers = np.array([float(text.replace(",", ".") or "nan") for text in texts])
    return column.by_row(numbers)


def as_times(column: Column, name: str, date_order: str | None) -> Array:
    """Each row's time: the source's own number or a date, and NaN or NaT for a blank."""
    values = column.values
    if values.dtype.kind == "M":
        times = in_nanoseconds(values)
    elif values.dtype != object or all(NUMBER.fullmatch(text) for text in values if text):
        return as_numbers(column, name)
    else:
        times = parse_dates(values, date_order)
    unread = values[np.isnat(times)]
    unread = unread[unread != ""] if values.dtype == object else unread[~np.isnat(unread)]
    if len(unread):
        raise DataError(
            f"{str(unread[0])!r} in the column {name!r} is not a date from 1678 to 2261: mend it, "
            f"name another column with {option('time')}, or read with time=False (--no-time)"
        )
    times = column.by_row(times)
    return times if column.past_hour is None else times + column.past_hour.view("timedelta64[ns]")


def holds_dates(cells: list[str]) -> bool:
    return any(cells) and all(looks_like_date(cell) for cell in cells if cell)


def holds_numbers(cells: list[str]) -> bool:
    return any(cells) and all(NUMBER.fullmatch(cell) for cell in cells if cell)


def _whole_numbers(texts: Array) -> Array:
    """Integers if every text spells one, as 17850 or as a spreadsheet's 17850.0; else the texts."""
    numbers = as_integers(_ZERO_DECIMALS.sub("", text) for text in texts)
    return texts if numbers is None else numbers
