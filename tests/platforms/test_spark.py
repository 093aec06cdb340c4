"""`spark.fit` and `spark.recommend` on a real cluster."""

import os
import re
import signal
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import neuralcf as ncf
from neuralcf import spark
from neuralcf.data.shop import generate_events
from neuralcf.models.accessors import clone, state_of
from tests.platforms.cluster import cluster
from tests.services import missing, require
from tests.spark.test_partitions import assert_same

pytestmark = [
    pytest.mark.services,
    # PySpark leaves its sockets to the collector, and warns of newer libraries than it knows.
    pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::FutureWarning:pyspark"),
]

EASE = ncf.EASE(l2=20.0)


@pytest.fixture(scope="module")
def session():
    require("java")
    if not find_spec("pyspark"):
        missing("pyspark")
    with cluster() as session:
        yield session


@pytest.fixture(scope="module")
def shop():
    """Some products have one buyer each. Some rows are a guest's, or from before signing in."""
    rows = generate_events(400)
    is_rare = (rows["event"] == "purchase") & (rows.index % 200 == 0)
    rows.loc[is_rare, "product"] = "Rare: " + rows.index[is_rare].astype(str)
    is_blank = rows["customer"].isin(["bob", "cai"]) | rows["order"].duplicated()
    rows.loc[is_blank & (rows["customer"] < "d"), "customer"] = None
    return rows.assign(note="unused")


@pytest.fixture(scope="module")
def events(session, shop):
    return session.createDataFrame(pa.Table.from_pandas(shop)).cache()


@pytest.fixture(scope="module")
def model(events, shop):
    with patch("neuralcf.spark.whole_log.PART_BITS", 20):  # Rounding would hide a small error.
        model = ncf.Fusion(parts={"ease": EASE, "ials": {"factors": 8, "epochs": 2, "l2": 1.0}})
        spark.fit(model, events, max_rows=len(shop) // 2, threads=1, session="order")
        products = pd.DataFrame({"product": model.item_ids_})
        products["hobby"] = products["product"].str.partition(":")[0]
        return model.set_catalog(products, where="hobby!=Coffee")


def in_one_process(model, shop, **rules):
    rows = ncf.read(shop, session="order").to_pandas().dropna(subset="user_id")
    rows = rows.drop(columns="session_id")
    others = rows[~rows["user_id"].isin(model.user_ids_) & rows["item_id"].isin(model.item_ids_)]
    return model.recommend(rows["user_id"].unique(), history=others, **rules)


def test_the_sample_has_whole_users_and_every_item(model, shop):
    whole = ncf.Popularity().fit(ncf.read(shop, session="order"))
    facts = model.chosen_["sample"]
    assert 0.45 * len(shop) < facts["rows"] <= len(shop) / 2 == facts["log_rows"] / 2
    assert set(model.item_ids_) == set(whole.item_ids_)
    assert all(set(model.seen(user)) == set(whole.seen(user)) for user in model.user_ids_)


def test_trends_count_the_users_outside_the_sample(model, shop):
    sales = shop[shop["event"] == "purchase"]
    ages = (shop["date"].max() - sales["date"]).dt.total_seconds()
    trend = (0.5 ** (ages / state_of(model).activity.half_life)).groupby(sales["product"]).sum()
    ours = model.trending(20).set_index("item_id")["score"]
    assert ours.tolist() == pytest.approx(trend[ours.index].tolist(), rel=1e-3)


def test_pairs_of_items_are_counted_over_the_whole_log(model, shop):
    whole = state_of(clone(EASE).fit(ncf.read(shop, session="order")))
    ours = state_of(model).result.weights["ease.similar"]
    np.testing.assert_allclose(ours, whole.result.weights["similar"], rtol=1e-3, atol=1e-5)


def test_the_manual_s_recipe(session, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docs, names = Path(__file__).parents[2] / "docs", {}
    make_shop, recipe = (
        re.findall(r"```python\n(.*?)```", (docs / page).read_text(), re.DOTALL)
        for page in ("tutorial.md", "recipes/spark.md")
    )
    for code in make_shop[0], *recipe:
        exec(code, names)
    customers = set(pd.read_csv("events.csv")["customer"])
    assert set(names["model"].user_ids_) < customers
    assert set(pd.read_parquet("lists")["user_id"]) == customers


def test_numbers_nested_ids_and_a_user_with_a_million_rows(session):
    rows = session.range(1_102_000, numPartitions=2).selectExpr(
        "named_struct('id', int(if(id < 2000, id % 100, -1))) AS user",
        "if(id < 2000, id * id % 53, id % 40) AS item_id",
        "1700000000 + id AS timestamp",
    )
    few = rows.where("user.id >= 0")
    model = spark.fit(ncf.ItemKNN(), few, user="user.id", item=2)
    lists = spark.recommend(model, rows, k=3)
    assert lists.schema.simpleString() == "struct<user_id:int,item_id:bigint,score:float,rank:int>"
    lists = lists.toArrow().to_pandas()
    alone = ncf.ItemKNN().fit(ncf.read(few.toArrow(), user="user.id"))
    assert_same(lists[lists["user_id"] >= 0], alone.recommend(k=3))
    assert (lists.loc[lists["user_id"] < 0, "item_id"] >= 40).tolist() == [True] * 3


def test_wrong_input_fails_on_the_driver(events, model, shop):
    with pytest.raises(ncf.DataError, match="Spark DataFrame"):
        spark.fit(ncf.EASE(), shop)
    with pytest.raises(ncf.DataError, match="no rows"):
        spark.fit(ncf.EASE(), events.limit(0))
    with pytest.raises(ncf.SettingError, match="no order"):
        spark.fit(ncf.EASE(), events, time=ncf.ROW_ORDER)
    with pytest.raises(ncf.DataError, match="item"):
        spark.recommend(model, events.drop("product"))


def test_lists_are_those_of_one_process_though_an_executor_is_killed(model, events, shop, tmp_path):
    marker = tmp_path / "killed"

    def kill_the_first_executor_to_get_here(batches):
        for batch in batches:
            # A worker's parent is PySpark's daemon, whose parent is the executor.
            stat = Path(f"/proc/{os.getppid()}/stat").read_text()
            executor = int(stat.rpartition(")")[2].split()[1])
            assert b"ExecutorBackend" in Path(f"/proc/{executor}/cmdline").read_bytes()
            try:
                marker.symlink_to(str(executor))
            except FileExistsError:
                yield batch
            else:
                os.kill(executor, signal.SIGKILL)

    rules = {"k": 5, "max_per": {"hobby": 3}, "horizon": "next", "deny": model.item_ids_[:9]}
    lists = spark.recommend(model, events, **rules)
    lists = lists.mapInArrow(kill_the_first_executor_to_get_here, lists.schema).toArrow()
    assert not Path("/proc", marker.readlink()).exists()
    assert_same(lists.to_pandas(), in_one_process(model, shop, **rules))
    assert not any(item.startswith("Coffee") for item in lists["item_id"].to_pylist())
