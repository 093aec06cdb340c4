"""The compiled scan of plain files, against Python's csv module."""

import csv

import numpy as np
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
    monkeypatch.setattr(plain, "_FIRST_SLOTS", 16)
    monkeypatch.setattr(plain, "usable_cores", lambda: 3)
    numbers = np.random.default_rng(0).integers(2000, size=5000)
    users, notes = (
        [f"{n}-{'u' * (n % 3 * 9)}" for n in numbers],
        [f"{n}{'a' * (n % 2)}" for n in numbers],
    )
    text = "".join(f"{user},1,{note}\n" for user, note in zip(users, notes, strict=True))
    assert scanned(write(f"user,item,note\n{text}\n\n")) == [notes, users]


def test_json_lines_under_a_comment_are_named(write):
    with pytest.raises(DataError, match="looks like JSON lines, but starts with '# export"):
        read(write('# export\n{"user":"a","item":"b"}\n{"user":"c","item":"d"}\n'))
