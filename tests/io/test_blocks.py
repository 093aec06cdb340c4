"""Text that is cut into small blocks reads as it does whole, and as Python's csv reads it."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from neuralcf.data.times import parse_dates
from neuralcf.errors import DataError
from neuralcf.io import ROW_ORDER, columns, read
from neuralcf.io.sources import text

overwrites_its_file = settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150
)
ids = st.sampled_from(["0", "7", "007", "-7", "9" * 19, "é", "a,b", 'a"b', '"a"', "a\\", "a;b"])
notes = st.lists(
    st.sampled_from(["\n", "\r\n", ",", '"', "\\", " ", "x", "12 High St, Leeds, UK", "東"]),
    max_size=8,
).map("".join)


def in_file_order(events):
    frame = events.to_pandas().sort_values("timestamp").astype(str)
    return list(zip(frame["user_id"], frame["item_id"], strict=True))


@overwrites_its_file
@given(
    st.lists(st.tuples(ids, notes, ids, notes), min_size=1, max_size=8),
    st.integers(1, 60),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from(",;\t"),
)
def test_cells_that_cross_blocks_read_as_csv_reads_them(
    write, monkeypatch, lines, block, quoting, line_end, separator
):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    monkeypatch.setattr(columns, "_MIN_ROWS_PER_ROUND", 2)
    writer = csv.writer(
        out := io.StringIO(), delimiter=separator, quoting=quoting, lineterminator="\r\n"
    )
    content = ""
    for line in [("user", "a", "item", "b"), *lines]:
        out.seek(0), out.truncate(), writer.writerow(line)
        content += out.getvalue()[:-2] + line_end
    _, *expected = filter(None, csv.reader(io.StringIO(content, ""), delimiter=separator))
    events = read(write(content), time=ROW_ORDER)
    assert in_file_order(events) == [(row[0], row[2]) for row in expected]
    assert not events.reading.left_out


@overwrites_its_file
@given(
    st.lists(st.sampled_from(["a", "a", '"a', 'a"', '"a"b', '"a"', '""']), min_size=1, max_size=5),
    st.integers(1, 60),
)
def test_stray_quotes_give_the_rows_of_strict_csv_or_an_error(write, monkeypatch, cells, block):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    content = "user,item,note\n" + "".join(f"u{n},i,{cell}\n" for n, cell in enumerate(cells))
    try:
        expected = list(csv.reader(io.StringIO(content), strict=True))[1:]
    except csv.Error:
        with pytest.raises(DataError, match=r"line \d+ has a quote"):
            read(write(content))
    else:
        assert in_file_order(read(write(content), time=ROW_ORDER)) == [
            (row[0], row[1]) for row in expected
        ]


def test_an_address_across_a_block_gives_no_user(write):
    head = "user,item,note\n" + "ann,tea,x\n" * (text.BLOCK_BYTES // 10 - 3)
    events = read(write(head + 'bob,jam,"Ship to:\n12 High St, Leeds, UK"\n' * 3 + "cat,tea,y\n"))
    assert events.user_ids.values.tolist() == ["ann", "bob", "cat"]
    assert len(events) == head.count("\n") + 3


@pytest.mark.parametrize("blank", ["\n", "\r\n"])
def test_the_row_after_a_long_gap_is_read(write, rows, blank):
    assert rows(read(write(f"user,item\n1,2\n{blank * 2_000_000}3,4\n"))) == [(1, 2), (3, 4)]


def songs(separator):
    titles = {5: '"Unfinished', 45: 'Harbour 12"'}
    cells = ([f"user_{n % 20}", f"Band {n % 7}", titles.get(n, f"Song {n}")] for n in range(50))
    return "".join(separator.join(row) + "\n" for row in [["user", "item", "note"], *cells])


@pytest.mark.parametrize("block", [64, 1 << 20])
def test_a_stray_quote_swallows_no_rows(write, monkeypatch, block):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    for content in songs("\t"), songs("\t").replace('12"', "12"), songs("::"):
        assert len(read(write(content))) == 50
    with pytest.raises(DataError, match="line 7 has a quote that takes the next lines"):
        read(write(songs(",")))


@pytest.mark.parametrize(
    "content",
    [
        "user,item\n1," + "x" * 5000,
        'user,item\n1,2\n1,"' + "x\n" * 5000,
        '{"user":1,"item":"' + "x" * 5000,
    ],
    ids=["line", "cell", "record"],
)
def test_a_row_past_the_limit_is_refused_before_it_is_all_read(write, monkeypatch, content):
    monkeypatch.setattr(text, "BLOCK_BYTES", 100)
    monkeypatch.setattr(text, "LONGEST_ROW", 1000)
    with pytest.raises(DataError, match="which is the limit"):
        read(write(content.encode() + b"\xff" * 10), encoding="utf-8")


def test_a_cell_longer_than_pythons_csv_takes(write, rows):
    assert rows(read(write(f"user,item,note\n1,2,{'x' * 200_000}\n3,4,y\n"))) == [(1, 2), (3, 4)]


def test_rounds_of_numbering_keep_every_text(write, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 500)
    monkeypatch.setattr(columns, "_MIN_ROWS_PER_ROUND", 10)
    monkeypatch.setattr(columns, "_ROWS_A_KNOWN_TEXT", 0)
    numbers = np.random.default_rng(0).integers(900, size=3000)
    pairs = [(f"{n}-{'u' * (n % 3)}", f"{n}{'a' * (at > 2000)}") for at, n in enumerate(numbers)]
    content = "user,item\n" + "".join(f"{user},{item}\n" for user, item in pairs)
    assert in_file_order(read(write(content), time=ROW_ORDER)) == pairs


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
def test_dates_read_in_blocks_equal_those_parsed_one_by_one(write, monkeypatch, spelling):
    monkeypatch.setattr(text, "BLOCK_BYTES", 300)
    times = pd.to_datetime(1.7e15 + np.random.default_rng(0).random(400) * 4e12, unit="us")
    cells = [f"{time:{spelling}}" for time in times]
    path = write("user,item,time\n" + "".join(f"1,{n},{one}\n" for n, one in enumerate(cells)))
    expected = parse_dates(np.array([cell.strip('"') for cell in cells], object))
    assert np.array_equal(read(path).times, expected)
    late = expected[expected >= np.datetime64("2023-11-20T10:30")]
    found = read([path, path], where="time>=2023-11-20 10:30").times
    assert np.array_equal(found, late.repeat(2))


@pytest.mark.parametrize("time", ["10:61:00", "10:30:75", "25:30:00"])
def test_an_impossible_time_is_refused_in_any_block(write, monkeypatch, time):
    monkeypatch.setattr(text, "BLOCK_BYTES", 100)
    rows = "1,1,2024-01-01 10:30:00\n" * 50 + f"1,1,2024-01-01 {time}\n"
    with pytest.raises(DataError, match="is not a date"):
        read(write(f"user,item,time\n{rows}"))


def test_json_lines_under_a_comment_are_named(write):
    with pytest.raises(DataError, match="looks like JSON lines, but starts with '# export"):
        read(write('# export\n{"user":"a","item":"b"}\n{"user":"c","item":"d"}\n'))


def test_a_point_among_decimal_commas_may_mark_thousands(write):
    with pytest.raises(DataError, match=r"the point of '1\.200'"):
        read(write("user;item;qty\na;x;2,5\nb;y;1.200\n"), weight="qty")
