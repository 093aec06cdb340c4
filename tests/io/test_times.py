from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest

from neuralcf.data.clock import as_seconds, instant
from neuralcf.errors import DataError, SettingError
from neuralcf.io import read

MOMENT = np.datetime64("2024-01-25T14:30", "ns")
EPOCH = 1706193000


def times_of(*cells, **options):
    frame = pd.DataFrame({"user": 1, "item": range(len(cells)), "time": cells})
    return read(frame, **options).times


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-25 14:30",
        "2024-01-25T14:30:00.000Z",
        "2024-01-25T16:30:00+02:00",
        "2024-01-25 14:30:00 UTC",
        "20240125T143000",
        "2024/1/25 14:30",
        "25.01.2024, 14:30",
        "25/1/2024 14:30:00",
        "1/25/24 2:30 PM",
        "25-Jan-24 14:30",
        "January 25th, 2024 2:30pm",
        "Thu, 25 Jan 2024 09:30:00 -0500",
        "Thu Jan 25 2024 15:30:00 GMT+0100 (Central European Standard Time)",
    ],
)
def test_spellings_of_one_moment(text):
    assert list(times_of(text, "2024-01-25T14:30:00")) == [MOMENT, MOMENT]


@pytest.mark.parametrize(
    "text",
    ["now", "12:30", "May", "17", "31/02/2024", "2024-13-01", "9999-01-01", "2024-01-25 14:30 EST"],
)
def test_what_is_no_date_is_named(text):
    with pytest.raises(DataError, match=f"'{text}' in the column 'time'"):
        times_of("2024-01-25", text)


def test_day_and_month_are_never_guessed():
    with pytest.raises(DataError, match=r"2024-01-03 or 2024-03-01: .*--date-order"):
        times_of("03/01/2024", "05/05/2024")
    assert times_of("03/01/2024", date_order="mdy")[0] == np.datetime64("2024-03-01")
    assert times_of("03/01/2024", "25/01/2024")[0] == np.datetime64("2024-01-03")
    with pytest.raises(DataError, match="01/25/2024"):
        times_of("25/01/2024", "26/01/2024", "01/25/2024")
    with pytest.raises(DataError, match="25/01/2024"):
        times_of("25/01/2024", date_order="mdy")


def test_numbers_stay_as_they_are():
    assert times_of("1706193000123456789").tolist() == [1706193000123456789]
    assert times_of("1.5", "2").tolist() == [1.5, 2]


def test_blank_times():
    with pytest.raises(DataError, match="'time!='"):
        times_of("1", "")
    assert times_of("1706193000123456789", "", where="time!=").tolist() == [1706193000123456789]
    assert times_of("", "") is None


def test_a_date_and_a_time_of_day_in_two_columns(write):
    assert read(write("user,item,Date,Time\n1,2,2024-01-25,2:30 PM\n")).times[0] == MOMENT


def test_a_birthday_is_not_the_time(write):
    assert read(write("user,item,birth_date\n1,2,1990-01-25\n")).times is None


@pytest.mark.parametrize(
    "at",
    [
        "2024-01-25 14:30",
        MOMENT,
        datetime(2024, 1, 25, 14, 30),
        pd.Timestamp("2024-01-25 15:30+01"),
    ],
)
@pytest.mark.parametrize("ticks", [1, 10**3, 10**6, 10**9])
def test_a_date_against_epoch_times_of_any_unit(at, ticks):
    times = np.array([0, EPOCH * ticks])
    assert instant(at, times) == EPOCH * ticks
    assert instant(at, np.array([MOMENT])) == MOMENT
    assert as_seconds(times).tolist() == [0, EPOCH]


def test_other_cut_offs():
    assert instant("17", np.arange(3)) == instant(17, np.arange(3)) == 17
    assert instant(date(2024, 1, 25), np.array([MOMENT])) == np.datetime64("2024-01-25")
    assert as_seconds(np.array([MOMENT])).tolist() == [EPOCH]


@pytest.mark.parametrize(
    ("at", "times"),
    [
        ("2024-01-25", [1, 2]),
        ("2024-01-25", [20240125]),
        ("2024-01-25", [20240125143000]),
        (5, [MOMENT]),
        ("03/01/2024", [MOMENT]),
        ("soon", [MOMENT]),
        (float("nan"), [1]),
        (None, [1]),
    ],
)
def test_a_cut_off_that_cannot_be_compared(at, times):
    with pytest.raises(SettingError):
        instant(at, np.array(times))
