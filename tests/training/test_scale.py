"""The ways that only large logs take, forced on small ones and held to the usual ways."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import neuralcf as ncf
from neuralcf.arrays import CSR
from neuralcf.data import sorting
from neuralcf.data.shop import generate_shop
from neuralcf.engines.cpu.neighbours import scoring as neighbour_scoring
from neuralcf.engines.cpu.network import trainer
from neuralcf.engines.cpu.ranking import embeddings as scoring
from neuralcf.engines.cpu.ranking import top_k
from neuralcf.engines.network import Network, Recipe
from neuralcf.models import network
from neuralcf.models.fusion import sizing

SEEDS = st.integers(0, 1000)


@pytest.fixture(scope="module")
def shop():
    return ncf.read(generate_shop())


@settings(deadline=None, max_examples=40)
@given(SEEDS, st.sampled_from([1, 5, 300, 2**17]), st.sampled_from([3, 2**31 - 1]))
def test_sorting_in_partitions_agrees_with_lexsort(seed, n_users, n_items):
    random = np.random.default_rng(seed)
    users, items = (random.integers(n, size=500, dtype=np.int32) for n in (n_users, n_items))
    others = (
        random.integers(3, size=500).astype("f4"),
        random.integers(4, size=500).astype("M8[ns]"),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sorting, "_ROWS_PER_PARTITION", 16)
        found = sorting.sort_rows(users, items, *others)
    order = np.lexsort([*others, items, users])
    for column, given_column in zip(found, (users, items, *others), strict=True):
        assert np.array_equal(column, given_column[order])


@given(SEEDS)
def test_find_gives_the_place_of_each_pair(seed):
    random = np.random.default_rng(seed)
    marks = random.random((6, 5)) < random.random()
    owners, codes = random.integers(6, size=4), random.integers(5, size=4)
    places = np.where(marks, np.cumsum(marks).reshape(6, 5) - 1, -1)
    lists = CSR.grouped(*np.nonzero(marks), 6)
    assert lists.find(owners, codes, 5).tolist() == places[owners, codes].tolist()


def test_an_epoch_in_crowds_shows_each_positive_once_and_no_seen_negative(monkeypatch):
    monkeypatch.setattr(trainer, "_ROWS_PER_CHUNK", 100)
    random = np.random.default_rng(0)
    marks = random.random((80, 40)) < 0.3
    seen = CSR.grouped(*np.nonzero(marks), 80)
    engine = trainer.NetworkTrainer(Network(factors=4), Recipe(), 80, 40, 2, random)
    rows = np.concatenate(
        [
            plan.samples[start : start + size].copy()
            for plan in engine.rounds(seen, np.ones(len(seen.indices), np.float32), random)
            for start, size in zip(plan.starts, plan.sizes, strict=True)
        ]
    )
    assert np.array_equal(marks[rows["user"], rows["item"]], rows["weight"] > 0)
    positives = rows[rows["weight"] > 0]
    assert sorted(positives["user"] * 40 + positives["item"]) == seen.keys(40).tolist()
    assert np.array_equal(np.bincount(rows["user"], minlength=80), 5 * seen.lengths)


@pytest.mark.parametrize("model", [ncf.NeuMF(epochs=2), ncf.Fusion(parts=["itemknn", "mf"])])
def test_a_mapped_model_with_rows_made_on_demand_answers_alike(model, shop, tmp_path, monkeypatch):
    model.fit(shop).save(path := tmp_path / "m.ncf")
    history = model.seen("ann")
    expected = model.recommend(), model.recommend_for(history)
    monkeypatch.setattr(neighbour_scoring, "_MAX_PRECOMPUTED_ROWS", 0)
    monkeypatch.setattr(network, "_MAX_USERS_AHEAD", 0)
    mapped = ncf.load(path, memory_map=True)
    assert mapped.recommend().equals(expected[0])
    assert mapped.recommend_for(history).equals(expected[1])


def test_a_mapped_file_is_checked_never_written_and_may_be_replaced(shop, tmp_path):
    ncf.IALS(epochs=1).fit(shop).save(path := tmp_path / "m.ncf")
    mapped, before = ncf.load(path, memory_map=True), path.read_bytes()
    assert not mapped.weights_["item_factors"].flags.owndata
    mapped.weights_["user_factors"][1:] = 0
    assert path.read_bytes() == before
    expected = mapped.recommend(mapped.user_ids_[0])
    ncf.Popularity().fit(shop).save(path)
    assert mapped.recommend(mapped.user_ids_[0]).equals(expected)
    (damaged := tmp_path / "d.ncf").write_bytes(before[:-9] + bytes([before[-9] ^ 1]) + before[-8:])
    with pytest.raises(ncf.ModelFileError, match="checksum"):
        ncf.load(damaged, memory_map=True)


def test_one_user_scored_on_several_threads_gets_the_same_list(shop, monkeypatch):
    model = ncf.NeuMF(epochs=1).fit(shop)
    expected = model.recommend("ann", 1000, threads=1)
    monkeypatch.setattr(top_k, "_MANY_ITEMS", 0)
    monkeypatch.setattr(scoring, "_VALUES_PER_THREAD", 1)
    assert model.recommend("ann", 1000, threads=3).equals(expected)


def test_fusion_does_less_on_a_large_log_unless_told_otherwise(shop, monkeypatch):
    monkeypatch.setattr(sizing, "_FULL_EFFORT_PAIRS", len(shop) // 100)
    model = ncf.Fusion().fit(shop)
    assert "mf" not in model.contributions_["part"].tolist()
    assert max(record["epoch"] for record in model.history_) <= 4
    told = ncf.Fusion(parts={"history": {"epochs": 5}}).fit(shop).chosen_["parts"]["history"]
    assert told["epochs"] == 5
    assert told["examples"] < 10
