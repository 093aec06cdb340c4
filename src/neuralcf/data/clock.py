"""Putting dates and epoch times of any unit on one clock."""

import re
from datetime import date
from typing import Any

import numpy as np

from neuralcf.arrays import Array
from neuralcf.data.times import parse_dates
from neuralcf.errors import DataError, SettingError

EARLIEST_EPOCH = 10**8  # March 1973. Smaller numbers are counters, years or 20240131.
_LATEST_EPOCH = 9 * 10**9  # 2255. Larger ones are packed dates, such as 20240131235959.
# From 1973 to 5138, each unit of epoch time has a range of magnitudes to itself.
_UNIT_LIMITS = np.array([10**11, 10**14, 10**17])
_TICKS_PER_SECOND = np.array([1, 10**3, 10**6, 10**9])
_USUAL_EPOCHS = 631_152_000, 4_102_444_800  # The years 1990 to 2099.
_SAMPLE_SIZE = 1000


def ticks_a_second(times: Array) -> int | None:
    """Return the unit of epoch times, such as 1000 for milliseconds; None for other numbers.

    The median decides, so a few junk values do not.
    """
    sample = times[:: 1 + len(times) // _SAMPLE_SIZE]
    sample = np.sort(sample[np.isfinite(sample)])
    if not len(sample):
        return None
    median = sample[len(sample) // 2]
    ticks = int(_TICKS_PER_SECOND[np.searchsorted(_UNIT_LIMITS, median, "right")])
    return ticks if EARLIEST_EPOCH <= median / ticks < _LATEST_EPOCH else None


def as_dates(times: Array) -> Array | None:
    """Return dates or epoch times as `datetime64[ns]`, and None for numbers that are neither."""
    if times.dtype.kind == "M":
        return times
    return None if ticks_a_second(times) is None else epochs_as_dates(times)


def as_seconds(times: Array) -> Array:
    """Return seconds since 1970 as `float64`. Numbers that are no epoch times stay as they are."""
    dates = as_dates(times)
    if dates is None:
        return times.astype(np.float64)
    return np.asarray((dates - np.datetime64(0, "s")) / np.timedelta64(1, "s"))


def epochs_as_dates(numbers: Array) -> Array:
    """Return epoch times as `datetime64[ns]`, each in the unit that its size shows."""
    ticks = _TICKS_PER_SECOND[np.searchsorted(_UNIT_LIMITS, numbers, "right")]
    blank = np.isnan(numbers)
    seconds, rest = np.divmod(np.where(blank, 0, numbers), ticks)
    nanoseconds = rest * (10**9 // ticks)
    if numbers.dtype.kind == "f":  # A float holds an epoch time to about a microsecond.
        nanoseconds = nanoseconds.round(-3)
    seconds = seconds.clip(-_LATEST_EPOCH, _LATEST_EPOCH).astype(np.int64)
    dates = (seconds * 10**9 + nanoseconds.astype(np.int64)).view("datetime64[ns]")
    return np.where(blank, np.datetime64("NaT", "ns"), dates)


def in_one_unit(numbers: Array) -> Array:
    """Return numbers as they are, or as dates if they are epoch times of several units."""
    ends = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    if len(set(np.searchsorted(_UNIT_LIMITS, ends, "right"))) == 1:
        return numbers
    first, last = _USUAL_EPOCHS
    counts = [
        np.count_nonzero((numbers >= first * ticks) & (numbers < last * ticks))
        for ticks in _TICKS_PER_SECOND.tolist()
    ]
    # A counter that grows through the ranges of two units fills the gap between them too.
    in_gaps = np.count_nonzero(numbers >= first) - sum(counts)
    return epochs_as_dates(numbers) if sorted(counts)[-2] > in_gaps else numbers


def on_one_clock(*columns: Array) -> list[Array]:
    """Return columns of times that compare: as they are if they share a unit, else as dates."""
    filled = [times for times in columns if len(times)]
    units = {"date" if times.dtype.kind == "M" else ticks_a_second(times) for times in filled}
    if None in units and len(units) > 1:
        first, *others = filled
        other = next(one for one in others if (as_dates(one) is None) != (as_dates(first) is None))
        raise DataError(
            f"times like {first[-1]} and times like {other[-1]} are not on one clock: give both "
            "as dates or epoch times, or both as counters"
        )
    if len(units) > 1:
        return [one if one.dtype.kind == "M" else epochs_as_dates(one) for one in columns]
    return [times if len(times) or not filled else filled[0][:0] for times in columns]


def instant(at: Any, times: Array) -> Any:
    """Return a cut-off, given as a date or a number, as a value that compares with `times`."""
    moment = _number_or_date(at)
    ticks = None if times.dtype.kind == "M" else ticks_a_second(times)
    if not isinstance(moment, np.datetime64):
        own_ticks = ticks_a_second(number := np.array([moment])) if abs(moment) < 2**63 else None
        if times.dtype.kind != "M" and (ticks is None or own_ticks in (None, ticks)):
            return moment
        if own_ticks is None:
            raise SettingError(
                f"the times are dates, so give a date such as 2024-01-31, not {at!r}"
            )
        moment = epochs_as_dates(number)[0]
    if times.dtype.kind == "M":
        return moment
    if ticks is None:
        raise SettingError(
            f"the times are numbers from {np.nanmin(times)} to {np.nanmax(times)}, which do not "
            f"count from 1970, so give such a number, not {at!r}"
        )
    whole, rest = divmod(int(moment.astype(np.int64)), 10**9 // ticks)
    return whole + rest * ticks / 10**9 if rest else whole


def _number_or_date(at: Any) -> Any:
    if isinstance(at, str | date | np.datetime64):
        text = str(at).strip()
        if re.fullmatch(r"[+-]?\d+", text):
            return int(text)
        if re.fullmatch(r"[+-]?\d*\.?\d+([eE][+-]?\d+)?", text):
            return float(text)
        try:
            moment = parse_dates(np.array([text], object))[0]
        except DataError as error:
            raise SettingError(f"{at!r} could be two dates: write it as 2024-01-31") from error
        if not np.isnat(moment):
            return moment
    elif isinstance(at, int | float | np.number) and not isinstance(at, bool) and at == at:
        return at
    raise SettingError(f"{at!r} is not a time: give a date such as 2024-01-31, or a number")
