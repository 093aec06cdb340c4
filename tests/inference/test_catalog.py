"""The catalogue, its standing rules, and the conditions of one request."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import neuralcf as ncf
from neuralcf.models.accessors import state_of, trained_model
from neuralcf.persistence import archive
from neuralcf.testing.clubs import club_items, planted
from tests.helpers import plain_bytes

ROWS = planted()
TABLE = pd.DataFrame(
    [
        ("club0-0", "Red bag", 3, "Acme", "bags|red", "2024-01-05"),
        ("club0-1", "Blue bag", 0, "Acme", "bags|blue", "2024-02-05"),
        ("club1-0", "Red mug", 7, "Bolt", "red", None),
        ("club1-1", None, None, None, None, "2024-03-05"),
        ("club9-9", "Unsold", 1, "Bolt", "mugs", "2024-04-05"),
    ],
    columns=["sku", "name", "stock", "Brand Name", "tags", "added"],
)
LISTED = set(TABLE["sku"][:4])
OTHERS = set(ROWS["item_id"]) - LISTED

pytestmark = pytest.mark.filterwarnings("ignore:the catalogue lacks")


@pytest.fixture(scope="module")
def trained():
    return state_of(ncf.ItemKNN().fit(ROWS))


@pytest.fixture
def model(trained):
    return trained_model(trained)


def listable(model, **how):
    return set(model.recommend("nobody", 100, on_unknown="popular", **how)["item_id"])


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("stock>0", {"club0-0", "club1-0"}),
        (["stock>0", "stock<=3"], {"club0-0"}),
        ("brand_name=Acme", {"club0-0", "club0-1"}),
        (["Brand Name=Acme", "Brand Name=Bolt"], {"club0-0", "club0-1", "club1-0"}),
        ("brand_name!=Acme", {"club1-0", "club1-1", *OTHERS}),
        ("brand_name=", {"club1-1", *OTHERS}),
        ("tags=red", {"club0-0", "club1-0"}),
        ("tags!=bags", {"club1-0", "club1-1", *OTHERS}),
        ("added>=2024-02-01", {"club0-1", "club1-1"}),
        ("stock=0", {"club0-1"}),
    ],
)
def test_an_item_that_the_table_lacks_is_a_row_of_blanks(model, where, expected, tmp_path):
    TABLE.to_csv(tmp_path / "items.csv", index=False)
    for table in TABLE.assign(added=pd.to_datetime(TABLE["added"])), tmp_path / "items.csv":
        model.set_catalog(table, where=[]).save(tmp_path / "m.ncf")
        assert (
            listable(model, where=where)
            == listable(ncf.load(tmp_path / "m.ncf"), where=where)
            == expected
        )
        assert listable(model.set_catalog(where=where)) == expected


def test_a_new_table_keeps_the_rules_and_each_part_can_be_dropped(model):
    with pytest.warns(ncf.NeuralCFWarning, match="lacks 56 of the model's 60 items"):
        assert model.set_catalog(TABLE, where="stock>0", deny=["club1-0", "later"]) is model
    counts = {"rows": 5, "denied": 2, "missing": 56, "listable": 1}
    assert model.catalog_ == {"columns": list(TABLE.columns[1:]), "where": ["stock>0"], **counts}
    assert listable(model, allow=LISTED, where="brand_name=Acme") == {"club0-0"}
    assert listable(model.set_catalog(TABLE.assign(stock=1))) == LISTED - {"club1-0"}
    assert listable(model.set_catalog(deny=[])) == LISTED
    assert listable(model.set_catalog(where=[])) == LISTED | OTHERS
    assert model.set_catalog(False).catalog_ is None


def test_a_deny_list_needs_no_table_and_holds_for_items_that_come_later(model, tmp_path):
    model.set_catalog(deny=["club0-0", "post"]).save(tmp_path / "m.ncf")
    rows = pd.DataFrame({"user_id": ["user-0", "user-1"], "item_id": "post", "timestamp": 50})
    model = ncf.load(tmp_path / "m.ncf").partial_fit(rows)
    assert set(model.item_ids_) - listable(model) == {"club0-0", "post"}


def test_the_table_gives_names_and_rules_to_the_items_of_an_update(model):
    model.set_catalog(TABLE, where="stock>0")
    model.partial_fit(pd.DataFrame([("user-0", "club9-9", 50)], columns=ROWS.columns))
    lists = model.recommend("nobody", on_unknown="popular")
    names = {"club0-0": "Red bag", "club1-0": "Red mug", "club9-9": "Unsold"}
    assert dict(zip(lists["item_id"], lists["item_name"], strict=True)) == names


def test_a_retired_item_leaves_the_table_too(model, tmp_path):
    model.set_catalog(TABLE, where="stock>0", deny="club0-0").forget(items="club0-0")
    assert listable(model) == {"club1-0"}
    model.save(tmp_path / "m.ncf")
    assert not any(text in plain_bytes(tmp_path / "m.ncf") for text in (b"club0-0", b"Red bag"))


def test_item_features_are_the_catalogue_and_an_updates_rows_join_it():
    items = pd.DataFrame({"item_id": ROWS["item_id"].unique()})
    items = items.assign(club=items["item_id"].str[:5], price=items["item_id"].str[6:].astype(int))
    model = ncf.MF(epochs=1).fit(ROWS, item_features=items)
    assert listable(model, where=["club=club2", "price<2"]) == set(club_items(2, range(2)))
    model.set_catalog(items.assign(stock=1), where="price>8")
    new = pd.DataFrame({"item_id": ["club2-0", "new"], "club": "club2", "price": [9.5, 20]})
    model.partial_fit(item_features=new)
    assert listable(model, where="club=club2") == {"club2-0", "club2-9", "new"}
    assert listable(model, where=["club=club2", "stock>0"]) == {"club2-0", "club2-9"}


def test_a_table_comes_from_a_database(model, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.sqlite")) as database:
        TABLE.to_sql("products", database, index=False)
    model.set_catalog(
        tmp_path / "shop.sqlite", query="select sku, stock from products", where="stock>5"
    )
    assert listable(model) == {"club1-0"}


def test_mistakes_are_named_and_change_nothing(model):
    with pytest.raises(ncf.SettingError, match="where needs a table of the items"):
        model.recommend("user-0", where="stock>0")
    model.set_catalog(TABLE, where="stock>0")
    for how, message in [
        ({"where": "colour=red"}, "no column 'colour': it has only name, stock"),
        ({"where": "/etc/hostname"}, "one comparison at a time"),
        ({"where": "name>3"}, "not a number"),
        ({"where": {"stock": 1}}, "where must be a condition"),
        ({"where": ["stock>0"] * 101}, "at most 100 conditions"),
        ({"max_per": {"colour": 1}}, "no column 'colour'"),
        ({"max_per": {"stock": 0}}, "max_per of 'stock' must be a whole number of 1"),
        ({"max_per": 2}, "max_per must be a mapping"),
        ({"diversity": 1.5}, "diversity must be a number from 0 to 1"),
        ({"diversity": 0.5, "k": 1001}, "k is at most 1,000"),
    ]:
        with pytest.raises(ncf.NeuralCFError, match=message):
            model.recommend([], **how)
    for table, message in [
        (TABLE.drop(columns="stock"), "no column 'stock'"),
        (TABLE.assign(stock=0), "no item meets the standing rules"),
        (TABLE.assign(sku=range(5)), "none of the model's items"),
        (TABLE.assign(sku="club0-0"), "'club0-0' twice, with different 'name'"),
        (TABLE[:0], "has no rows"),
    ]:
        with pytest.raises(ncf.NeuralCFError, match=message):
            model.set_catalog(table)
    assert listable(model) == {"club0-0", "club1-0"}


@pytest.mark.parametrize("name", ["catalog.rows", "catalog.barred", "catalog.1.codes"])
@pytest.mark.parametrize("change", [lambda array: array[1:], lambda array: array + np.int32(99)])
def test_a_file_whose_catalogue_does_not_fit_is_refused(model, name, change, tmp_path):
    model.set_catalog(TABLE).save(tmp_path / "m.ncf")
    document, arrays = archive.read(tmp_path / "m.ncf")
    archive.write(tmp_path / "m.ncf", document, arrays | {name: change(arrays[name])})
    with pytest.raises(ncf.ModelFileError, match="the catalogue does not fit"):
        ncf.load(tmp_path / "m.ncf")


def test_the_command_sets_shows_and_drops_it(model, command):
    model.save("m.ncf")
    TABLE.to_csv("items.csv", index=False)
    Path("items.csv").chmod(0o600)
    assert "no catalogue" in command("catalog m.ncf").out
    assert "1 of 60 items" in command("catalog m.ncf items.csv --where stock>0 --deny club1-0").out
    assert Path("m.ncf").stat().st_mode & 0o077 == 0
    assert "Rules: stock>0" in command("catalog m.ncf").out
    assert "Red bag" in command("recommend m.ncf --user user-1").out
    facts = json.loads(command("catalog m.ncf --clear-rules --json").out)["catalog"]
    assert (facts["rows"], facts["listable"]) == (5, 60)
    line = "recommend m.ncf --user user-2 --where stock>=0 --max-per brand_name=1 --json"
    assert len(json.loads(command(line).out)) == 2
    assert "as brand=2" in command("similar m.ncf --all --max-per brand", 2).err
    assert "no catalogue" in command("catalog m.ncf --drop").out
