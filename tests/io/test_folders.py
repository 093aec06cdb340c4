"""Folders and patterns, here and in an object store."""

import asyncio
import gzip
import json
from pathlib import Path

import httpx
import pandas as pd
import pytest
from pyarrow.fs import FileSystem, copy_files

import neuralcf as ncf

from ..helpers import planted
from ..services import PASSWORD

DAY_1, DAY_2 = pd.Timestamp("2024-01-01"), pd.Timestamp("2024-01-02")
ROWS = [(1, "a", DAY_1), (2, "b", DAY_1), (3, "c", DAY_2)]


@pytest.fixture
def lake(tmp_path):
    files = {
        "_SUCCESS": b"",
        "_temporary/0/part-0.csv": b"user,item\n9,z\n",
        "date=2024-01-01/shop=a%2Fb c/.part-0.csv.crc": b"crc\0\0",
        "date=2024-01-01/shop=a%2Fb c/part-0.csv": b"",
        "date=2024-01-01/shop=a%2Fb c/part-1.csv": b"user,item\n",
        "date=2024-01-01/shop=a%2Fb c/part-2.csv": b"user,item\n1,a\n",
        "date=2024-01-01/shop=a%2Fb c/part-10.csv.gz": gzip.compress(b"Item;User\nb;2\n"),
        "date=2024-01-02/shop=__HIVE_DEFAULT_PARTITION__/part-0.csv": b"user,item\n3,c\n",
    }
    for name, content in files.items():
        (path := tmp_path / "lake" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return tmp_path / "lake"


def check_lake(lake, rows):
    for source in lake, f"{lake}/", f"{lake}/date=*", f"{lake}/**/*.csv*", f"{lake}/*/*/part-*":
        assert rows(ncf.read(source)) == ROWS
    assert rows(ncf.read(f"{lake}/date=2024-01-02")) == ROWS[2:]
    assert rows(ncf.read(lake, where="shop=a/b c")) == ROWS[:2]
    assert rows(ncf.read(lake, where="shop=")) == ROWS[2:]
    assert ncf.read(lake, time=ncf.ROW_ORDER).times.tolist() == [0, 1, 2]
    for missing in "*.parquet", "absent.csv":
        with pytest.raises(ncf.DataError, match="No such file"):
            ncf.read(f"{lake}/{missing}")


def test_a_folder_as_spark_writes_it(lake, rows):
    check_lake(lake, rows)


def test_a_time_in_the_files_comes_before_the_folders_date(tmp_path, rows):
    (folder := tmp_path / "date=2024-01-01").mkdir()
    pd.DataFrame({"user": [1], "item": [2], "event_time": [7]}).to_parquet(folder / "part-0")
    pd.DataFrame({"user": [], "item": [], "event_time": []}).to_parquet(folder / "part-1")
    assert rows(ncf.read(tmp_path)) == [(1, 2, 7)]


def test_parts_without_a_header_lose_no_first_row(tmp_path, write):
    write("ann,tea\nann,jam\n", "part-0"), write("bob,rye\n", "part-1")
    assert len(ncf.read(tmp_path)) == 3


def test_a_part_with_other_columns_is_named(lake):
    (lake / "date=2024-01-02" / "stock.csv").write_text("item,left\na,3\n")
    with pytest.raises(ncf.DataError, match=r"stock\.csv lacks the column 'user'"):
        ncf.read(lake)


def test_a_table_format_with_deleted_rows_is_refused(lake):
    (lake / "_delta_log").mkdir()
    with pytest.raises(ncf.DataError, match="deleted rows"):
        ncf.read(lake)


def test_a_folder_in_an_object_store(s3, lake, rows):
    store, bucket = FileSystem.from_uri(s3)
    for path in filter(Path.is_file, lake.rglob("*")):
        copy_files(str(path), f"{bucket}/lake/{path.relative_to(lake)}", None, store)
    check_lake(f"{s3}/lake", rows)


def test_logs_models_and_lists_in_an_object_store(s3, command):
    orders = planted()
    ncf.write(orders.iloc[:-7], f"{s3}/orders.parquet")
    ncf.write(orders.iloc[-7:], f"{s3}/day.csv.gz")
    command(f"train {s3}/orders.parquet -o {s3}/shop.ncf --model ease")
    stale = ncf.load(f"{s3}/shop.ncf")
    assert json.loads(command(f"update {s3}/shop.ncf {s3}/day.csv.gz --json").out)["rows"] == 7
    with pytest.raises(ncf.OutputError, match="has changed"):
        stale.save(f"{s3}/shop.ncf")
    command(f"recommend {s3}/shop.ncf --all -k 2 -o {s3}/recs.jsonl")
    assert len(ncf.read(f"{s3}/recs.jsonl")) == 480
    assert not list(Path().iterdir())
    client = httpx.AsyncClient(transport=httpx.ASGITransport(ncf.create_app(f"{s3}/shop.ncf")))
    assert not asyncio.run(client.get("http://localhost/recommend?user=user-239")).json()["popular"]
    assert "is no model" in command(f"train {s3}/day.csv.gz -o {s3}/orders.parquet", 2).err
    assert "no such bucket" in command(f"train {s3}/day.csv.gz -o s3://absent/m.ncf", 2).err
    assert "no model file" in command(f"recommend {s3}/absent.ncf --all", 2).err


def test_a_failed_upload_leaves_the_old_object(s3):
    from neuralcf.files import replacing

    ncf.write(planted(), url := f"{s3}/kept.csv")
    with pytest.raises(KeyboardInterrupt), replacing(url) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert len(ncf.read(url)) == len(planted())


def test_a_key_in_a_url_reaches_no_file_or_message(s3, command):
    ncf.write(planted(), f"{s3}/secret.csv")
    good, bad = (s3.replace("//", f"//shop:{key}@") for key in (PASSWORD, "wr0ng-key"))
    printed = command(f"train {good}/secret.csv -o m.ncf --model ease")
    assert PASSWORD not in printed.err and PASSWORD.encode() not in Path("m.ncf").read_bytes()
    with pytest.raises(ncf.DataError, match="cannot read") as caught:
        ncf.read(f"{bad}/secret.csv")
    assert "wr0ng-key" not in str(caught.value)
