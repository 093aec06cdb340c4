"""`write`, and the commands' tables on their way out."""

import json
import sys
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import neuralcf as ncf
from neuralcf.locations import label_of, without_passwords

from ..helpers import planted

FRAME = pd.DataFrame(
    {
        "user_id": ["=1+1", 'a,"b"', "tab\there", "é"],
        "item_id": [1, -2, 2**53 + 1, 4],
        "timestamp": pd.to_datetime([0, 10**9, 1500 * 10**6, 0]),
        "weight": np.float32([0.1, 1, 2.5, 3]),
    }
)


@pytest.mark.parametrize("ending", ["csv", "tsv", "csv.gz", "parquet", "jsonl", "JSON", "jsonl.gz"])
@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.table, ncf.read])
def test_what_is_written_is_read_back(tmp_path, ending, kind):
    path = tmp_path / f"a.{ending}"
    assert ncf.write(kind(FRAME), path) == 4
    pd.testing.assert_frame_equal(ncf.read(path).to_pandas(), ncf.read(FRAME).to_pandas())


def test_the_text_of_each_format(tmp_path):
    frame = pd.DataFrame({"=id": ["@a", "b,c", None], "n": [1.5, np.nan, -2], "ok": True})
    ncf.write(frame, tmp_path / "a.csv"), ncf.write(frame, tmp_path / "a.json")
    assert (tmp_path / "a.csv").read_text() == "'=id,n,ok\n'@a,1.5,true\n\"b,c\",,true\n,-2,true\n"
    assert json.loads((tmp_path / "a.json").read_text()) == [
        {"=id": "@a", "n": 1.5, "ok": True},
        {"=id": "b,c", "n": None, "ok": True},
        {"=id": None, "n": -2, "ok": True},
    ]


def test_no_rows_and_a_named_index(tmp_path):
    for name, text in ("a.csv", "user_id,item_id\n"), ("a.json", "[]\n"), ("a.jsonl", ""):
        assert ncf.write(planted().iloc[:0, :2].set_index("user_id"), tmp_path / name) == 0
        assert (tmp_path / name).read_text() == text


def test_what_cannot_be_written_is_refused(tmp_path):
    for frame, name in (FRAME, "a.txt"), ({}, "a.csv"), (FRAME[["weight", "weight"]], "a.csv"):
        with pytest.raises(ncf.NeuralCFError):
            ncf.write(frame, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_standard_output(command):
    ncf.Popularity().fit(pd.DataFrame({"user": [1, 2], "item": ["a", "b"]})).save("m.ncf")
    printed = command("recommend m.ncf --all -o -")
    assert (printed.out, printed.err) == ("user_id,item_id,score,rank\n1,b,1,1\n2,a,1,1\n", "")


@pytest.mark.parametrize("ending", ["parquet", "jsonl", "csv"])
@pytest.mark.parametrize("as_id", [int, "i{}".format])
def test_reasons_that_are_empty_at_first(command, monkeypatch, ending, as_id):
    monkeypatch.setattr("neuralcf.inference.batches._ROWS_PER_BATCH", 4100)
    pairs = [(n, n) for n in range(10)] + [(10, 20), (10, 21), (11, 20)]
    frame = pd.DataFrame([(user, as_id(item)) for user, item in pairs], columns=["user", "item"])
    ncf.ItemKNN().fit(frame).save("m.ncf")
    command(f"recommend m.ncf --all --explain -k 1 -o a.{ending}")
    readers = {"parquet": pl.read_parquet, "jsonl": pl.read_ndjson, "csv": pl.read_csv}
    expected = [[]] * 11 + [[as_id(20)]]
    found = readers[ending](f"a.{ending}")["because"].to_list()
    assert found == (list(map(str, expected)) if ending == "csv" else expected)


def test_json_keeps_large_ids_exact_for_javascript(command):
    large = 9912140000000421
    frame = pd.DataFrame({"user": [large, 1, 1], "item": [large, large, 7]})
    ncf.ItemKNN().fit(frame).save("m.ncf")
    command("recommend m.ncf --all --explain -o a.json")
    for text in command("recommend m.ncf --all --explain --json").out, Path("a.json").read_text():
        (row,) = json.loads(text, parse_int=float)
        assert (row["user_id"], row["item_id"], row["because"]) == (str(large), 7, [str(large)])
    assert json.loads(command("similar m.ncf --item 7 --json").out)[0]["item_id"] == str(large)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:hun@ter/2x@db/shop",
        "postgresql://db/shop?user=ann&password=hunter",
        "s3://key:hunter@bucket/a.csv?region=x",
    ],
)
def test_passwords_are_hidden(url):
    message = without_passwords(f'cannot open {url}: no host "ter"', url)
    assert "hun" not in message + label_of(url)
    assert ('"ter"' in message) == ("hun@" not in url)


@pytest.mark.parametrize(
    ("cells", "text"),
    [
        ([UUID(int=1)], "00000000-0000-0000-0000-000000000001"),
        (pd.period_range("2024-01", periods=1, freq="M"), "2024-01"),
        (pd.to_timedelta([90], unit="s"), "0 days 00:01:30"),
        (pd.cut([1], [0, 5]), "(0, 5]"),
        ([b"\xff"], "ff"),
    ],
)
def test_cells_of_other_types_are_written_as_they_print(tmp_path, cells, text):
    frame = pd.DataFrame({"user": 1, "item": cells})
    for name, table in ("a.csv", None), ("a.jsonl", None), ("a.sqlite", "a"):
        ncf.write(frame, tmp_path / name, table=table)
        assert ncf.read(tmp_path / name).item_ids.values.tolist() == [text]


def test_nested_cells_are_sound_json(tmp_path):
    cells = [np.nan, [1.5, np.nan], {3}, {"id": np.int64(2), "large": 2**60}]
    ncf.write(pd.DataFrame({"x": cells}), tmp_path / "a.json")
    found = [row["x"] for row in json.loads((tmp_path / "a.json").read_text())]
    assert found == [None, [1.5, None], [3], {"id": 2, "large": str(2**60)}]


def test_a_column_called_because_need_not_hold_ids(tmp_path):
    ncf.write(pd.DataFrame({"item_id": [1, 2], "because": [["new"], None]}), tmp_path / "a.parquet")
    assert pl.read_parquet(tmp_path / "a.parquet")["because"].to_list() == [["new"], None]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no device is always full")
def test_a_full_standard_output_is_one_line(monkeypatch):
    with Path("/dev/full").open("wb", buffering=0) as full:
        monkeypatch.setattr(sys, "stdout", type("Output", (), {"buffer": full}))
        with pytest.raises(ncf.OutputError, match="standard output: No space"):
            ncf.write(FRAME, "-")
