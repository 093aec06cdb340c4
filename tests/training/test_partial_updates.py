"""Updates of a large log, which compute only what is due. Here every log counts as large."""

import numpy as np
import pandas as pd
import pytest

import neuralcf as ncf
from neuralcf.arrays import CSR
from neuralcf.engines.cpu.neighbours.patching import patched
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.models.accessors import algorithm_of, state_of
from neuralcf.models.fusion.content import ContentKNN
from neuralcf.models.fusion.transitions import Transitions
from neuralcf.persistence import layout
from neuralcf.persistence.archive import under
from neuralcf.training import staleness
from neuralcf.training.delta import Delta
from neuralcf.training.run import Run
from tests.helpers import planted, share_in_own_club

USERS, ITEMS = 300, 150


@pytest.fixture(autouse=True)
def every_log_is_large(monkeypatch):
    monkeypatch.setattr(staleness, "MAX_EXACT_PAIRS", 0)


def random_rows(count, start=0):
    random = np.random.default_rng(start)
    users, items = random.integers(USERS, size=count), ITEMS * random.random(count) ** 2
    columns = {"user_id": users, "item_id": items.astype(int)}
    return pd.DataFrame(columns | {"timestamp": start + np.arange(count)})


def dense(matrix):
    table = np.zeros((matrix.lists.size,) * 2)
    np.add.at(table, (matrix.lists.rows, matrix.lists.indices), matrix.values)
    return table


def weights_of(model):
    return state_of(model).result.weights


def test_a_steady_share_is_due_and_no_row_falls_behind():
    random = np.random.default_rng(0)
    counts = random.integers(200, 2000, 1000) * 1.0
    at_last_turn, size_at_last_turn = counts.copy(), np.full(1000, counts.sum())
    for _ in range(60):
        before, counts = counts, counts * np.where(np.arange(1000) % 2, 1.02, 1)
        due = staleness.due(before, counts)
        assert 0.07 < due.rows.mean() < 0.15
        assert not due.grown[::2].any()
        at_last_turn[due.rows], size_at_last_turn[due.rows] = counts[due.rows], counts.sum()
        assert ((counts + 1) / (at_last_turn + 1)).max() < 1.2
        assert (counts.sum() / size_at_last_turn).max() < 1.2
    assert staleness.due(np.array([500]), np.array([500, 1, 0])).grown.tolist() == [0, 1, 0]


def test_a_column_enters_the_rows_whose_weakest_it_beats():
    def matrix(*rows):
        lists = CSR.of_lengths([len(row) for row in rows], [item for row in rows for item in row])
        return Sparse(lists, np.float32([value for row in rows for value in row.values()]))

    def compute(section):
        if section.floors is None:
            return matrix({1: 7})
        return section.kept(matrix({0: 4, 1: 1, 2: 9, 3: 5, 4: 0.5}), 5, 2)

    old = matrix({1: 5, 2: 3}, {0: 6, 2: 2}, {0: 8, 3: 4}, {0: 1}, {1: 1})
    is_last = np.arange(5) == 3
    lists, values = patched(old, compute, is_last, is_last, count=2)
    assert lists.lengths.tolist() == [2, 2, 2, 1, 2]
    assert lists.indices.tolist() == [1, 3, 0, 2, 3, 0, 1, 1, 3]
    assert values.tolist() == [5, 4, 6, 2, 9, 8, 7, 1, 0.5]


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (ncf.ItemKNN(weighting="walk", neighbours=20, shrink=1), "similar"),
        (ncf.ItemKNN(neighbours=20), "similar"),
        (Transitions(neighbours=20), "similar"),
        (Transitions(neighbours=20), "forward"),
    ],
    ids=repr,
)
def test_neighbours_keep_up_with_a_refit(model, name):
    def matrix(weights):
        table = dense(layout.unpack_sparse(name, weights))
        return table.T if getattr(model, "weighting", "") == "bm25" else table

    def refit():
        events = Delta.of(state_of(model).data, ncf.Interactions.empty(), {}).events
        return matrix(algorithm_of(model).fit(events, Run(threads=1)).weights)

    before = state_of(model.fit(random_rows(6000))).data
    old = matrix(weights_of(model))
    launch = pd.DataFrame({"user_id": np.arange(60), "item_id": ITEMS, "timestamp": 10_000})
    after = state_of(model.partial_fit(launch)).data
    ours, exact = matrix(weights_of(model)), refit()
    counts = (np.bincount(data.timeline.lists.indices) for data in (before, after))
    is_due = staleness.due(*counts).rows
    assert 1 < is_due.sum() < ITEMS / 5
    np.testing.assert_allclose(ours[is_due], exact[is_due], rtol=1e-5)
    is_stale = np.flatnonzero(~is_due)
    kept = ours[is_stale, :ITEMS]
    assert ((kept == old[is_stale]) | (kept == 0)).all()
    has_launch = (ours[:, ITEMS] > 0) & (exact[:, ITEMS] > 0)
    assert has_launch.sum() > 0.8 * np.count_nonzero(exact[:, ITEMS]) > 10
    np.testing.assert_allclose(ours[has_launch, ITEMS], exact[has_launch, ITEMS], rtol=1e-5)

    for day in range(2, 32):
        model.partial_fit(random_rows(200, start=day * 10_000))
    ours, exact = matrix(weights_of(model)), refit()
    assert np.count_nonzero(ours, axis=1).max() == 20
    assert np.abs(ours - exact).sum() < 0.4 * np.abs(np.pad(old, (0, 1)) - exact).sum()


def test_content_adds_a_new_item_as_a_refit_would():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(ITEMS + 8, 6))).add_prefix("x")
    table = pd.DataFrame({"item_id": table.index, "vector": list(table.to_numpy())})
    model = ContentKNN(neighbours=5).fit(random_rows(6000), item_features=table[: ITEMS + 6])
    old = dense(layout.unpack_sparse("similar", weights_of(model)))
    sold = pd.DataFrame({"user_id": 1, "item_id": [ITEMS, ITEMS + 6]})
    state = state_of(model.partial_fit(sold, item_features=table[ITEMS + 6 :]))
    ours = dense(layout.unpack_sparse("similar", state.result.weights))
    events = Delta.of(state.data, ncf.Interactions.empty(), {}).events
    refit = state.algorithm.fit(events, Run(threads=1)).weights
    exact = dense(layout.unpack_sparse("similar", refit))

    launched = [ITEMS, ITEMS + 6, ITEMS + 7]
    untouched = np.flatnonzero(~ours[launched].any(0))[:100]
    np.testing.assert_allclose(ours[: len(old), untouched], old[:, untouched], rtol=1e-4)
    assert not np.allclose(ours, exact)
    for item in launched:
        best = np.argsort(-exact[:, item])[:3]
        assert best.tolist() == np.argsort(-ours[:, item])[:3].tolist()
    assert state.result.weights["stand_ins"].tolist() == refit["stand_ins"].tolist()


def test_a_new_item_gets_its_share_of_a_large_family_whose_weights_were_rounded():
    table = pd.DataFrame({"item_id": range(ITEMS + 1), "kind": np.arange(ITEMS + 1) % 2})
    table["kind"] = table["kind"].map({0: "bag", 1: "hat"})
    model = ncf.Fusion(parts={"content": {"neighbours": 70}})
    model.fit(random_rows(6000), item_features=table[:ITEMS])
    model.partial_fit(pd.DataFrame({"user_id": [1], "item_id": ITEMS}), item_features=table[ITEMS:])
    shares = dense(layout.unpack_sparse("similar", under("content", weights_of(model))))
    columns = shares[:, np.flatnonzero(shares[ITEMS])]
    assert columns.shape[1] > 50
    np.testing.assert_allclose(columns[ITEMS], columns.max(0), rtol=0.04)


def test_ials_solves_the_due_rows_and_keeps_the_others():
    model = ncf.IALS(factors=8, epochs=4, patience=None).fit(random_rows(6000))
    before, old = state_of(model).data, weights_of(model)
    after = state_of(model.partial_fit(random_rows(50, start=10_000))).data
    users = staleness.due(before.seen.lengths, after.seen.lengths, 0.05).rows
    items = staleness.due(before.popularity, after.popularity, 0.05).rows
    scores = [one["user_factors"] @ one["item_factors"].T for one in (old, weights_of(model))]
    change = np.abs(scores[1] - scores[0])
    assert change[np.ix_(~users, ~items)].max() < 1e-5
    assert change[users].max(1).min() > 1e-4
    assert change[:, items].max(0).min() > 1e-4


def test_ease_in_fusion_waits_for_growth_or_for_a_popular_new_item():
    model = ncf.Fusion(parts={"ease": {"l2": 20}, "nearby": {}}).fit(random_rows(6000))

    def solved_by(rows):
        old = weights_of(model)
        new = weights_of(model.partial_fit(rows))
        changed = (name for name in old if not np.array_equal(old[name], new[name]))
        return tuple(sorted({name.partition(".")[0] for name in changed} & {"ease", "nearby"}))

    turns = [solved_by(random_rows(80, start=day * 10_000)) for day in range(1, 23)]
    assert set(turns) == {(), ("ease",), ("nearby",)}
    # The pairs grow by a quarter, which is two or three steps of a tenth.
    assert {turns.count(("ease",)), turns.count(("nearby",))} <= {2, 3}
    launch = pd.DataFrame({"user_id": np.arange(20), "item_id": ITEMS, "timestamp": 10**6})
    state = state_of(model.partial_fit(launch))
    for part in state.resolved.components:
        scorer = part.algorithm.scorer(under(part.name, state.result.weights), state.data)
        assert scorer.all(np.arange(USERS, dtype=np.int32))[:, ITEMS].any()


@pytest.mark.parametrize("timed", [True, False])
def test_fusion_learns_new_users_without_sorting_the_log(timed, monkeypatch):
    everyone = planted(users=280)
    everyone = everyone if timed else everyone.drop(columns="timestamp")
    parts = ["ease", "itemknn", "ials", "mf", "history", *["nearby", "transitions"] * timed]
    model = ncf.Fusion(parts=parts).fit(everyone.iloc[: 240 * 7])
    if timed:
        monkeypatch.setattr(Delta, "events", property(lambda _: pytest.fail("it sorted the log")))
    for first in range(240 * 7, len(everyone), 4 * 7):
        model.partial_fit(everyone.iloc[first : first + 4 * 7])
    for users in model.user_ids_[:240], model.user_ids_[240:]:
        assert share_in_own_club(model.recommend(users, k=3)) > 0.9
