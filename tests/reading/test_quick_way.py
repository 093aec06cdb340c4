"""The compiled scan of plain files, against Python's csv module."""

import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from neuralcf.data.reading import plain, read
from neuralcf.data.reading.dialect import Dialect
from neuralcf.data.reading.options import Options
from neuralcf.errors import DataError

CELLS = ["0", "7", "007", "-7", "0x7", "9" * 18, "9" * 19, "", " a ", "é", '"7"', '"a,b"', '""']
ODD_CELLS = ['"a""b"', 'a"b', '"a"b', '"a', '"a\\"', '"a\nb"', "a\nb", ' "a"']


def scanned(path):
    lines = path.read_text().splitlines(keepends=True)
    columns = plain.read_plain(path, Dialect(lines, ",", "log", Options()), [2, 0])
    return columns and [list(map(str, column.by_row(column.values))) for column in columns]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.lists(st.tuples(*[st.sampled_from(CELLS * 4 + ODD_CELLS)] * 3), max_size=6))
def test_it_agrees_with_csv_or_stands_back(write, monkeypatch, rows):
    monkeypatch.setattr(plain, "_BLOCK", 64)
    lines = [",".join(row) + "\n" for row in [("1", "1", "1"), *rows]]
    found = scanned(write("user,item,note\n" + "".join(lines)))
    assert found or any(cell in ODD_CELLS for row in rows for cell in row)
    if found:
        expected = list(csv.reader("".join(lines).splitlines(keepends=True), strict=True))
        assert found == [[row[n].strip() for row in expected] for n in (2, 0)]


def test_threads_and_growing_tables_keep_every_text(write, monkeypatch):
    monkeypatch.setattr(plain, "_BLOCK", 1000)
    monkeypatch.setattr(plain, "usable_cores", lambda: 3)
    numbers = np.random.default_rng(0).integers(2000, size=5000)
    users, notes = (
        [f"{n}-{'u' * (n % 3 * 9)}" for n in numbers],
        [f"{n}{'a' * (n % 2)}" for n in numbers],
    )
    text = "".join(f"{user},1,{note}\n" for user, note in zip(users, notes, strict=True))
    assert scanned(write(f"user,item,note\n{text}\n\n")) == [notes, users]


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%d %H:%M:%S+05:30",
        "%d.%m.%Y %H:%M",
        "%m/%d/%Y %-I:%M:%S %p",
        '"%b %d, %Y %H:%M:%S"',
    ],
)
def test_dates_read_by_the_hour_equal_those_read_whole(write, monkeypatch, spelling):
    times = pd.to_datetime(1.7e15 + np.random.default_rng(0).random(400) * 4e12, unit="us")
    rows = "".join(f"{n % 7},{n},{time:{spelling}}\n" for n, time in enumerate(times))
    path, where = write(f"user,item,time\n{rows}"), "time>=2023-11-20 10:30"
    expected = [read(path), read([path, path], where=where)]
    monkeypatch.setattr(plain, "_BLOCK", 300)
    for found, whole in zip([read(path), read([path, path], where=where)], expected, strict=True):
        assert np.array_equal(found.times, whole.times)


@pytest.mark.parametrize("time", ["10:61:00", "10:30:75", "25:30:00"])
def test_an_impossible_time_is_refused_in_any_block(write, monkeypatch, time):
    monkeypatch.setattr(plain, "_BLOCK", 100)
    rows = "1,1,2024-01-01 10:30:00\n" * 50 + f"1,1,2024-01-01 {time}\n"
    with pytest.raises(DataError, match="is not a date"):
        read(write(f"user,item,time\n{rows}"))


def test_json_lines_under_a_comment_are_named(write):
    with pytest.raises(DataError, match="looks like JSON lines, but starts with '# export"):
        read(write('# export\n{"user":"a","item":"b"}\n{"user":"c","item":"d"}\n'))


def test_a_point_among_decimal_commas_may_mark_thousands(write):
    with pytest.raises(DataError, match=r"the point of '1\.200'"):
        read(write("user;item;qty\na;x;2,5\nb;y;1.200\n"), weight="qty")
