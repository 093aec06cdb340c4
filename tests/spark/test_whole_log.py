"""How the parts of a sample's Fusion learn the whole log. Lists of batches stand in for Spark."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import neuralcf as ncf
from neuralcf.data.shop import generate_events
from neuralcf.models.accessors import state_of
from neuralcf.persistence import layout
from neuralcf.persistence.archive import under
from neuralcf.spark import tallies, whole_log
from neuralcf.spark.log import KEY
from neuralcf.spark.tallies import Sums
from neuralcf.spark.whole_log import Job
from neuralcf.training.run import Run
from tests.spark.test_partitions import partition

SHOP = generate_events(120).drop(columns="order")
SHOP["date"] += pd.to_timedelta(SHOP.index, "ms")  # Ties would be broken at random.
IN_SAMPLE = SHOP["customer"] < "k"
RUN = Run(1)


def sampled(parts, rows=SHOP, **features):
    return state_of(ncf.Fusion(parts=parts).fit(rows[IN_SAMPLE], threads=1, **features))


def learned(state, *partitions):
    job = pickle.loads(pickle.dumps(Job.of(state)))
    sums = [batch for rows in partitions for batch in job.sums(partition(rows), RUN)]
    by_key = pa.Table.from_batches(sums).sort_by(KEY).to_batches(37)
    totals = pa.Table.from_batches(list(job.totals(by_key))[::-1])
    return job.applied(state, totals, RUN).result.weights


def table(name, weights):
    if name in weights:
        return weights[name]
    matrix = layout.unpack_sparse(name, weights)
    return Sums(matrix, matrix.lists.lengths).dense(matrix.lists.size)


@pytest.fixture(autouse=True)
def fine_weights(monkeypatch):
    """The usual rounding would hide a small error."""
    monkeypatch.setattr(whole_log, "PART_BITS", 20)


@pytest.mark.parametrize("dropped", [[], ["event"], ["date"]])
def test_sums_over_tasks_and_batches_give_the_weights_of_one_fit(dropped, monkeypatch):
    monkeypatch.setattr(whole_log, "_ROWS_PER_BATCH", 300)
    monkeypatch.setattr(whole_log, "_ENTRIES_PER_BATCH", 1000)
    rows = SHOP.drop(columns=dropped)
    ease = {"user_damping": 0.0, "l2": 20.0, "neighbours": 1000}
    parts = {"ease": ease, "dense": ncf.EASE(l2=20.0)}
    if "date" in rows:
        parts |= {"nearby": ease, "transitions": {"neighbours": 300}}
    state = sampled(parts, rows)
    weights = learned(state, rows[rows["customer"] < "f"], rows[rows["customer"] >= "f"])

    whole = ncf.read(rows[rows["product"].isin(state.data.item_ids.values)])
    assert len(whole) < len(rows)
    for part in state.resolved.components:
        expected = part.train(whole, None, state.resolved.spec, RUN).weights
        for name in part.algorithm.matrices:
            ours, before = (
                table(name, under(part.name, one)) for one in (weights, state.result.weights)
            )
            np.testing.assert_allclose(ours, table(name, expected), rtol=1e-3, atol=1e-5)
            assert not np.allclose(ours, before, atol=0.01)


def test_only_the_strongest_transitions_come_to_the_driver():
    state = sampled({"transitions": {"neighbours": 3}})
    job = Job.of(state)
    sums = pa.Table.from_batches(job.sums(partition(SHOP), RUN))
    totals = pa.Table.from_batches(job.totals(sums.to_batches()))
    longest = (max(map(len, one["entries"].to_pylist())) // 8 for one in (sums, totals))
    assert list(longest) == [9, 3]


def test_the_network_is_the_mean_of_the_tasks_by_their_rows():
    rows = SHOP.drop(columns="event")
    state = sampled({"history": {"epochs": 1, "factors": 16}}, rows)
    rows = rows[rows["product"].isin(state.data.item_ids.values)]
    few, many = rows[rows["customer"] < "c"], rows[rows["customer"] >= "c"]
    first, second, both = learned(state, few), learned(state, many), learned(state, few, many)
    for name in (one for one in both if one.startswith("history.")):
        expected = (len(few) * first[name] + len(many) * second[name]) / len(rows)
        np.testing.assert_allclose(both[name], expected, rtol=2e-3, atol=1e-3)
    old, new = (one["history.output_embeddings"].ravel() for one in (state.result.weights, both))
    assert 0.5 < np.corrcoef(old, new)[0, 1] < 0.9999


def test_items_from_a_table_and_a_task_with_only_unknown_items():
    products = pd.DataFrame({"product": [*SHOP["product"].unique(), "Coffee: new"]})
    products["hobby"] = products["product"].str.partition(":")[0]
    state = sampled({"ease": {"l2": 20.0}, "transitions": {}}, item_features=products)
    alone, weights = learned(state, SHOP), learned(state, SHOP, SHOP[:50].assign(product="?"))
    assert all(np.array_equal(alone[name], weights[name]) for name in alone)
    new = state.data.item_ids.encode("Coffee: new")
    assert not table("similar", under("transitions", weights))[new].any()


def test_other_models_and_parts_too_large_for_a_task_are_left_alone(monkeypatch):
    assert Job.of(state_of(ncf.EASE(l2=20.0).fit(SHOP))) is None
    state = sampled({"ease": {"l2": 20.0}, "itemknn": {}, "transitions": {}})
    monkeypatch.setattr(tallies, "_MAX_CARRIED_VALUES", 100)
    assert [one.component.name for one in Job.of(state).tallies] == ["transitions"]
