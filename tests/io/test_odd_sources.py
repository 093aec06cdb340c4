"""Sources that invite a silent misreading."""

import datetime
import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import neuralcf as ncf


@pytest.mark.parametrize("end", ["", ",", ",\n"])
def test_a_json_array_that_is_cut_between_records_is_refused(write, end):
    whole = json.dumps([{"user": 1, "item": 2}, {"user": 3, "item": 4}])
    assert len(ncf.read(write(whole + "\n"))) == 2
    with pytest.raises(ncf.DataError, match="cut short"):
        ncf.read(write(whole.removesuffix("]") + end))


@pytest.mark.parametrize(
    "text",
    [
        "user,item\n----,----\n1,2\n",
        "| user | item |\n|:---|---:|\n| 1 | 2 |\n",
        " user | item\n------+-----\n    1 |    2\n",
    ],
)
def test_a_rule_under_the_header_is_no_row(write, rows, text):
    assert rows(ncf.read(write(text))) == [(1, 2)]


def test_spaces_stay_in_the_items_of_baskets_that_mostly_have_one(write):
    path = write("whole milk,rye bread\nrye bread\nwhole milk\ngreen tea\n")
    model = ncf.Popularity().fit(ncf.read(path, layout="baskets"))
    assert model.item_ids_.tolist() == ["green tea", "rye bread", "whole milk"]
    model.partial_fit(write("green tea\n"))
    assert model.seen(5).tolist() == ["green tea"]


def test_a_point_that_keeps_its_zeros_beside_whole_numbers_is_in_doubt(write):
    with pytest.raises(ncf.DataError, match="thousands"):
        ncf.read(write("user;item;n\n1;a;2\n1;b;1.500\n"), weight="n")
    events = ncf.read(write("user;item;n\n1;a;2.000\n1;b;1.500\n"), weight="n")
    assert events.weights.tolist() == [2, 1.5]


def test_a_large_amount_is_no_epoch_time():
    amounts = [5, 2 * 10**8, 3 * 10**11, 4 * 10**11]
    frame = pd.DataFrame({"user": 1, "item": list("abcd"), "amount": amounts})
    assert ncf.read(frame, where="amount>150000000").item_ids.values.tolist() == ["b", "c", "d"]


def test_a_date_is_not_compared_with_numbers_that_are_no_epoch_times(write):
    with pytest.raises(ncf.SettingError, match="give such a number"):
        ncf.read(write("user,item,date\n1,a,20240105\n1,b,20231201\n"), where="date!=2024-01-05")


def test_periods_are_dates(rows):
    frame = pd.DataFrame({"user": 1, "item": 2, "date": pd.period_range("2024-01-05", periods=1)})
    assert rows(ncf.read(frame)) == [(1, 2, pd.Timestamp("2024-01-05"))]


def test_a_date_beyond_all_calendars_is_refused():
    dates = pa.array([datetime.date(2024, 1, 1), 2**31 - 1], pa.date32())
    with pytest.raises(ncf.DataError, match="not a date from 1678"):
        ncf.read(pa.table({"user": [1, 1], "item": [1, 2], "date": dates}))


def test_columns_of_one_name_are_told_apart_by_number(tmp_path, rows):
    table = pa.table([[1], [2], [3], [4]], names=["x", "user", "x", "item"])
    pq.write_table(table, tmp_path / "a.parquet")
    for source in table, tmp_path / "a.parquet":
        assert rows(ncf.read(source)) == [(2, 4)]
        assert rows(ncf.read(source, item=3)) == [(2, 3)]


def test_large_ids_that_a_blank_made_floats_in_one_part_are_refused(tmp_path):
    for name, users in ("a", [2**60 + 1, 5]), ("b", [2**60 + 1, None]):
        pd.DataFrame({"user": users, "item": 1}).to_parquet(tmp_path / name)
    with pytest.raises(ncf.DataError, match="has rounded"):
        ncf.read(tmp_path)


def test_an_empty_path_is_not_the_current_folder(write, monkeypatch):
    monkeypatch.chdir(write("user,item\n1,2\n").parent)
    with pytest.raises(ncf.DataError, match="the path is empty"):
        ncf.read("")


def test_links_in_a_folder_repeat_no_rows(tmp_path, write, rows):
    (tmp_path / "shop=b").mkdir()
    write("user,item\n1,2\n", "shop=b/part.csv")
    (tmp_path / "latest").symlink_to("shop=b")
    assert rows(ncf.read(tmp_path, where="shop=b")) == [(1, 2)]


def test_a_blank_partition_leaves_the_others_numbers(tmp_path, rows):
    for user in 7, "__HIVE_DEFAULT_PARTITION__":
        (tmp_path / f"user={user}").mkdir()
        pq.write_table(pa.table({"item": [2]}), tmp_path / f"user={user}/part")
    assert rows(ncf.read(tmp_path)) == [(7, 2)]


def test_a_later_parts_header_is_no_row(tmp_path, write):
    write("1,2\n", "a.csv"), write("user,item\n3,4\n", "b.csv")
    with pytest.raises(ncf.DataError, match=r"b\.csv has a header"):
        ncf.read(tmp_path)


def test_an_output_may_not_join_the_folder_that_was_read(command):
    Path("log/_out").mkdir(parents=True)
    Path("log/a.csv").write_text("user,item\n1,2\n1,3\n")
    assert "part of the folder" in command("split log --train log/b.csv --test c.csv", 2).err
    command("split log --train log/_out/b.csv --test c.csv")
    assert len(ncf.read("log")) == 2


@pytest.mark.parametrize(
    "location",
    [
        "jdbc:postgresql://ann:hunter@db/shop",
        " postgresql://ann:hunter@db/shop",
        Path("postgresql://ann:hunter@db/shop"),
        "host=db password=hunter user=ann",
        "Server=db;Pwd=hunter;Uid=ann",
        "mysql://ann:hunter\n@db/shop",
    ],
)
def test_a_password_in_what_is_no_url_is_hidden_too(location):
    with pytest.raises(ncf.NeuralCFError) as caught:
        ncf.read(location, table="orders")
    assert "hunter" not in str(caught.value)
