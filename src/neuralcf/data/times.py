"""Times as people write them, and cut-offs to compare them with."""

import re
from datetime import date
from typing import Any

import numpy as np

from neuralcf.arrays import Array
from neuralcf.errors import AmbiguousDateError, SettingError

DATE_ORDERS = ("dmy", "mdy", "ymd")
EARLIEST_EPOCH = 10**8  # March 1973. Smaller numbers are counters, years or 20240131.

_NUMERIC_DATE = r"(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d{2})(?![\d:])\.?,?"
_YEAR_FIRST = r"\d{4}[./-]\d{1,2}[./-]\d{1,2}|\d{4}-\d\d$|\d{8}T\d"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]{0,6}"
_NAMED_MONTH = (
    rf"(?:[A-Za-z]{{3,9}},? )?(?:\d\d?(?:st|nd|rd|th|\.)?[ /-]?{_MONTH}\.?,?[ /-]?\d\d(?!:)"
    rf"|{_MONTH}\.?[ -]+\d.*\d{{4}})|\d{{4}}[ /-]{_MONTH}[ /-]\d"
)
_DATE = re.compile(f"{_YEAR_FIRST}|{_NUMERIC_DATE}|{_NAMED_MONTH}")


def looks_like_date(text: str) -> bool:
    return _DATE.match(text) is not None


def parse_dates(texts: Array, order: str | None = None) -> Array:
    """Dates as `datetime64[ns]` in UTC, and NaT for text that is no date. No zone means UTC."""
    import pandas as pd

    # Left to itself, pandas would take "now", "12:30" and "May" for dates.
    dates = pd.Series([_DATE.match(text) and text for text in texts], dtype=object)
    times = _parsed(dates, "ISO8601")
    local = np.isnat(times) & dates.notna().to_numpy()
    if local.any():
        # dateutil reads "GMT+1" as POSIX does, an hour west, which no export means.
        dates[local] = dates[local].str.replace(r"(?:GMT|UTC)(?=[+-])| \(.*\)$", "", regex=True)
        dates[local] = _year_first(dates[local], order)
        for spelling in ("ISO8601", "%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p", "mixed"):
            unread = np.isnat(times)
            times[unread] = _parsed(dates[unread], spelling)
    return times


def in_nanoseconds(times: Array) -> Array:
    """`datetime64[ns]`, and NaT outside the years that it can hold, where NumPy would wrap."""
    if times.dtype == "datetime64[ns]":
        return times.copy()
    held = (times >= np.datetime64("1678")) & (times < np.datetime64("2262"))
    return np.where(held, times, np.datetime64("NaT", "s")).astype("datetime64[ns]")


def instant(at: Any, times: Array) -> Any:
    """A cut-off, given as a date or a number, as a value that compares with `times`."""
    moment = _number_or_date(at)
    if times.dtype.kind == "M":
        if isinstance(moment, np.datetime64):
            return moment
        raise SettingError(f"the times are dates, so give a date such as 2024-01-31, not {at!r}")
    if not isinstance(moment, np.datetime64):
        return moment
    if not EARLIEST_EPOCH <= _magnitude(times) < 10**19 or _are_packed_dates(times):
        raise SettingError(
            f"the times are numbers from {times.min()} to {times.max()}, which do not count from "
            f"1970, so give such a number, not {at!r}"
        )
    ticks, rest = divmod(int(moment.astype(np.int64)), 10**9 // _ticks_a_second(times))
    return ticks + rest * _ticks_a_second(times) / 10**9 if rest else ticks


def as_seconds(times: Array) -> Array:
    """Seconds since 1970 as `float64`. Numbers too small to be epoch times stay as they are."""
    if times.dtype.kind == "M":
        return np.asarray((times - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    return times.astype(np.float64) / _ticks_a_second(times)


def _magnitude(times: Array) -> float:
    return float(np.abs(times).max(initial=0))


def _ticks_a_second(times: Array) -> int:
    """From 1973 to 5138, each unit of epoch time has a range of magnitudes to itself."""
    return int(1000 ** sum(_magnitude(times) >= limit for limit in (1e11, 1e14, 1e17)))


def _are_packed_dates(times: Array) -> bool:
    """Whether the numbers are like 20240131235959, which as epoch times would be past 2500."""
    return _magnitude(times) / _ticks_a_second(times) > 1.9e10


def _number_or_date(at: Any) -> Any:
    if isinstance(at, str | date | np.datetime64):
        text = str(at).strip()
        if re.fullmatch(r"[+-]?\d+", text):
            return int(text)
        if re.fullmatch(r"[+-]?\d*\.?\d+([eE][+-]?\d+)?", text):
            return float(text)
        try:
            moment = parse_dates(np.array([text], object))[0]
        except AmbiguousDateError as error:
            raise SettingError(f"{at!r} could be two dates: write it as 2024-01-31") from error
        if not np.isnat(moment):
            return moment
    elif isinstance(at, int | float | np.number) and not isinstance(at, bool) and at == at:
        return at
    raise SettingError(f"{at!r} is not a time: give a date such as 2024-01-31, or a number")


def _parsed(dates: Any, spelling: str) -> Array:
    import pandas as pd

    times = pd.to_datetime(dates, format=spelling, utc=True, errors="coerce")
    return in_nanoseconds(times.dt.tz_localize(None).to_numpy())


def date_orders_of(texts: Array) -> list[str]:
    """The orders of day and month that best fit dates such as 3/1/24. Several must agree."""
    import pandas as pd

    day = re.compile(_NUMERIC_DATE)
    examples = {found.groups(): text for text in texts if (found := day.match(text))}
    if not examples:
        return []
    days = pd.DataFrame(list(examples))
    readings = {one: _parsed(_iso(days, one), "%Y-%m-%d") for one in DATE_ORDERS}
    misfits = {one: np.isnat(times).sum() for one, times in readings.items()}
    order, *rivals = [one for one in misfits if misfits[one] == min(misfits.values())]
    for rival in rivals:
        differ = np.flatnonzero(abs(readings[order] - readings[rival]) > np.timedelta64(0, "s"))
        if len(differ):
            first, second = (str(readings[one][differ[0]])[:10] for one in (order, rival))
            raise AmbiguousDateError(
                f"{list(examples.values())[differ[0]]!r} could be {first} or {second}: "
                f"set date_order= (--date-order) to {order} or {rival}"
            )
    return [order, *rivals]


def _year_first(dates: Any, order: str | None) -> Any:
    """Respell dates such as 3/1/24."""
    parts = dates.str.extract(f"^{_NUMERIC_DATE}(.*)").dropna()
    if parts.empty:
        return dates
    order = order or date_orders_of(dates.to_numpy())[0]
    # Only a real date goes on: dateutil would swap the day and month of any other.
    fits = ~np.isnat(_parsed(_iso(parts, order), "%Y-%m-%d"))
    respelled = dates.copy()
    respelled[parts.index] = (_iso(parts, order) + parts[3]).where(fits, None)
    return respelled


def _iso(parts: Any, order: str) -> Any:
    year, month, day = (parts[order.index(letter)].str.zfill(2) for letter in "ymd")
    year = year.map(lambda text: text if len(text) == 4 else ("20" if text < "69" else "19") + text)
    return year + "-" + month + "-" + day
