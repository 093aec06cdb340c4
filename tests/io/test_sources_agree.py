"""The same table gives the same rows from every kind of source."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import neuralcf as ncf
from neuralcf.io.database import Database

from .test_tables import save_workbook

CSV = """user,item,timestamp,day,rating,paid,kind,title
1,100,2024-01-01 09:00:00,2024-01-01,4.1,true,buy,Tea
1,200,2024-01-02 10:30:00,2024-01-02,3.9,false,view,"Jam, red"
2,100,2024-01-02 00:00:00,2024-01-02,5,true,buy,Tea
,200,2024-01-03 12:00:00,2024-01-03,4.5,true,buy,"Jam, red"
3,300,2024-02-01 23:59:59,2024-02-01,,true,,Thé
"""
TYPED = pa.table(
    {
        "user": pa.array([1, 1, 2, None, 3], pa.int32()),
        "item": pa.array(map(Decimal, [100, 200, 100, 200, 300]), pa.decimal128(38, 10)),
        "timestamp": [
            datetime.fromisoformat(line.split(",")[2]).replace(tzinfo=UTC)
            for line in CSV.splitlines()[1:]
        ],
        "day": [date(2024, *day) for day in [(1, 1), (1, 2), (1, 2), (1, 3), (2, 1)]],
        "rating": pa.array([4.1, 3.9, 5, 4.5, None], pa.float32()),
        "paid": [True, False, True, True, True],
        "kind": pa.array(["buy", "view", "buy", "buy", None]).dictionary_encode(),
        "title": ["Tea", "Jam, red", "Tea", "Jam, red", "Thé"],
    }
)
PLAIN = pd.read_csv(pa.BufferReader(CSV.encode()))
CASES = [
    ({}, [(1, 100), (1, 200), (2, 100), (3, 300)]),
    ({"min_rating": 4.1}, [(1, 100), (2, 100)]),
    ({"where": "rating=4.1"}, [(1, 100)]),
    ({"where": "rating<=4.1"}, [(1, 100), (1, 200)]),
    ({"where": "day!=2024-01-01"}, [(1, 200), (2, 100), (3, 300)]),
    ({"where": "timestamp=2024-01-02"}, [(1, 200), (2, 100)]),
    ({"where": "timestamp!=2024-01-02 10:30"}, [(1, 100), (2, 100), (3, 300)]),
    ({"where": "day=2024-02"}, [(3, 300)]),
    ({"where": "timestamp>=1704191400"}, [(1, 200), (3, 300)]),
    ({"where": ["paid=true", "kind!="]}, [(1, 100), (2, 100)]),
    ({"where": "item!=100", "time": "day"}, [(1, 200), (3, 300)]),
]


def parquet(folder):
    pq.write_table(TYPED, folder / "rows")
    return folder / "rows"


def hive(folder):
    ds.write_dataset(
        TYPED, folder, format="parquet", partitioning=["day"], partitioning_flavor="hive"
    )
    return folder


def json_lines(folder):
    (folder / "rows").write_text("\n".join(map(json.dumps, PLAIN.to_dict("records"))))
    return folder / "rows"  # Its blanks are bare NaN.


def json_array(folder):
    PLAIN.to_json(folder / "rows", orient="records", indent=2)
    return folder / "rows"


def workbook(folder):
    cells = PLAIN.astype({"paid": str}).astype(object).fillna("").to_numpy().tolist()
    return save_workbook(folder / "rows", orders=[list(PLAIN), *cells])


def sqlite(folder):
    with closing(sqlite3.connect(folder / "rows")) as connection:
        PLAIN.to_sql("orders", connection, index=False)
    return folder / "rows"


def duck(folder):
    with duckdb.connect(folder / "rows") as connection:
        connection.from_arrow(TYPED).create("orders")
    return folder / "rows"


SOURCES = {
    "pandas": lambda _: TYPED.to_pandas(),
    "pandas from text": lambda _: PLAIN,
    "pandas on Arrow": lambda _: TYPED.to_pandas(types_mapper=pd.ArrowDtype),
    "Arrow": lambda _: TYPED,
    "Polars": lambda _: pl.from_arrow(TYPED),
    "lazy frame": lambda _: pl.from_arrow(TYPED).lazy(),
    "data set": lambda folder: ds.dataset(parquet(folder)),
    **{
        one.__name__: one for one in (parquet, hive, json_lines, json_array, workbook, sqlite, duck)
    },
}


def check_agrees_with_csv(source, csv_file, **more):
    for options, pairs in CASES:
        expected = ncf.read(csv_file, name="title", **options)
        found = ncf.read(source, name="title", **options, **more)
        frame = found.to_pandas()
        assert list(zip(frame["user_id"], frame["item_id"], strict=True)) == pairs, options
        pd.testing.assert_frame_equal(frame, expected.to_pandas())
        assert found.item_names.tolist() == expected.item_names.tolist()
        assert found.reading.left_out == expected.reading.left_out


@pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)
def test_a_source_gives_the_rows_of_its_csv(make, tmp_path, write):
    (folder := tmp_path / "source").mkdir()
    check_agrees_with_csv(make(folder), write(CSV))


def test_postgresql_gives_the_rows_of_its_csv(postgres, write):
    columns = """"user" int, item numeric(38, 10), timestamp timestamptz, day date, rating real,
        paid bool, kind kinds, title varchar(20), unused uuid, also_unused jsonb"""
    with Database.at(postgres).cursor(ncf.OutputError, to_write=True) as cursor:
        cursor.execute("CREATE TYPE kinds AS ENUM ('buy', 'view')")
        cursor.execute(f"CREATE TABLE agree ({columns})")
        cursor.execute("SET timezone = 'UTC'")
        for row in TYPED.to_pylist():
            cells = ", ".join("NULL" if one is None else f"'{one}'" for one in row.values())
            cursor.execute(f"INSERT INTO agree VALUES ({cells}, gen_random_uuid(), '[1]')")
    check_agrees_with_csv(postgres, write(CSV), table="agree")
    assert len(ncf.read(postgres, table="agree", user="unused").user_ids.values[0]) == 36


def test_ids_that_a_spreadsheet_has_rounded_are_refused(tmp_path, write):
    cells = [["user", "item"], *([1, 9912140000000000421 + n] for n in range(3))]
    for source in save_workbook(tmp_path / "a", rows=cells), write("user,item\n1,9.91214E+18\n"):
        with pytest.raises(ncf.DataError, match="a spreadsheet has rounded"):
            ncf.read(source)
    cells = [["user", "item"], *([1, str(9912140000000000421 + n)] for n in range(3))]
    assert ncf.read(save_workbook(tmp_path / "a", rows=cells)).n_items == 3
