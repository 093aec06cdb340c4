"""Fusion on the logs that people have: views and purchases, ratings, sessions and baskets."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import neuralcf as ncf
from neuralcf.arrays import CSR
from neuralcf.data.own_clocks import counted_back, has_own_clocks
from neuralcf.engines.cpu.als.observed import solve_rows
from neuralcf.engines.cpu.neighbours.transitions import transitions
from neuralcf.engines.cpu.ranking.embeddings import EmbeddingScorer
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.scorer import Continuation
from neuralcf.models.accessors import state_of
from neuralcf.models.fusion.components.presets import PRESETS
from neuralcf.models.fusion.holdout import has_short_sessions, hold_out
from neuralcf.models.fusion.spec import ScoringSpec
from neuralcf.models.fusion.tasks import prefix_tasks
from neuralcf.timeline import Histories

QUICK = ["itemknn", "transitions"]


def dense(matrix, columns):
    table = np.zeros((matrix.lists.size, columns))
    table[matrix.lists.rows, matrix.lists.indices] = matrix.values
    return table


def test_transitions_by_hand():
    sequences = CSR.of_lengths(np.array([3, 2]), np.array([0, 1, 2, 0, 2]))
    forward = transitions(sequences, 3, 0, decay=0.5, shrink=1, count=3, threads=1)
    assert dense(forward, 3) == pytest.approx(
        np.array([[0, 1 / 3, 1.5 / 3], [0, 0, 0.5], [0, 0, 0]])
    )
    both = transitions(sequences, 3, 0.5, decay=0.5, shrink=1, count=1, threads=1)
    assert dense(both, 3) == pytest.approx(np.array([[0, 0, 0.5], [0, 0, 0.5], [0.75 / 3, 0, 0]]))


def test_least_squares_on_observed_pairs_against_scikit_learn():
    random = np.random.default_rng(0)
    others = random.normal(size=(30, 5)).astype(np.float32)
    lists = CSR.of_lengths(np.array([20, 0]), random.choice(30, 20, replace=False))
    values = random.normal(size=20).astype(np.float32)
    inputs = np.column_stack([others[lists.indices, :4], np.ones(20)])
    expected = Ridge(3, fit_intercept=False).fit(inputs, values - others[lists.indices, 4]).coef_
    assert solve_rows(Sparse(lists, values), others, 3) == pytest.approx(
        np.array([expected, np.zeros(5)]), abs=1e-5
    )


def test_scoring_reads_nothing_past_a_users_row():
    class Narrow(EmbeddingScorer):
        def user_rows(self, users):
            memory = np.full(64, np.nan, np.float32)
            memory[:3] = 1, 2, 3
            return memory[None, :3]

    scorer = Narrow(np.empty((0, 3), np.float32), np.eye(3, dtype=np.float32))
    user = np.zeros(1, np.int32)
    assert scorer.listed(user, CSR.of_rows(np.array([[2, 0]]))).tolist() == [3, 1]
    assert scorer.all(user)[0, :3].tolist() == [1, 2, 3]


def shop_with_views(timed):
    """Everyone views six items at random, puts one or two in the cart, and buys those."""
    random = np.random.default_rng(0)
    rows = []
    for user in range(400):
        items = random.choice(80, 6, replace=False)
        rows += [(user, item, "view") for item in items]
        for item in items[: random.integers(1, 3)]:
            rows += [(user, item, "cart"), (user, item, "purchase")]
    rows += [(999, 1, "purchase"), (999, 2, "view"), (999, 3, "view"), (999, 3, "cart")]
    log = pd.DataFrame(rows, columns=["user_id", "item_id", "event"])
    return ncf.read(log, time=ncf.ROW_ORDER if timed else None)


@pytest.mark.parametrize("timed", [True, False])
def test_what_was_carted_and_not_bought_comes_first(timed):
    model = ncf.Fusion(parts=["itemknn"]).fit(shop_with_views(timed))
    assert model.recommend(999, k=1)["item_id"].tolist() == [3]
    visit = pd.DataFrame({"item_id": [7, 8, 8], "event": ["view", "view", "cart"]})
    assert model.recommend_for(visit, k=1)["item_id"].tolist() == [8]
    assert 8 in set(model.recommend(999, k=2, history=visit)["item_id"])
    assert 8 not in set(model.recommend_for([7, 8], k=80)["item_id"])


def test_on_a_tiny_log_a_cart_lifts_its_item_and_a_dislike_sinks_its_like():
    rows = [(user, item, "purchase") for user in range(4) for item in ("a", "b")]
    rows += [(4, item, "purchase") for item in "cde"] + [(5, "c", "purchase"), (5, "f", "cart")]
    rows += [(6, "a", "dislike"), (6, "d", "purchase")]
    model = ncf.Fusion().fit(pd.DataFrame(rows, columns=["user_id", "item_id", "event"]))
    assert model.recommend(5, k=1)["item_id"].tolist() == ["f"]
    assert set(model.recommend(6, k=2)["item_id"]) == {"c", "e"}


def test_a_film_that_ones_peers_watch_and_hate_is_not_listed():
    """Everyone watches films at random. One camp loves the even ones, and the other the odd."""
    random = np.random.default_rng(0)
    rows = [
        (user, film, 5 if film % 2 == user % 2 else 1, random.integers(10**6))
        for user in range(600)
        for film in random.choice(60, 20, replace=False)
    ]
    log = pd.DataFrame(rows, columns=["user_id", "item_id", "rating", "timestamp"])
    model = ncf.Fusion(parts=QUICK).fit(log)
    assert model.chosen_["scoring"]["learns_exposure"]
    lists = model.recommend(k=5)
    assert (lists["item_id"] % 2 == lists["user_id"] % 2).mean() > 0.99
    hater = pd.DataFrame({"item_id": [0, 2, 4, 6, 8], "event": "dislike"})
    assert (model.recommend_for(hater, k=5)["item_id"] % 2 == 1).all()
    assert model.predict(lists["user_id"], lists["item_id"]) == pytest.approx(
        lists["score"], abs=1e-3
    )


def visits():
    """A visitor goes on to the next item of a ring, or else back to the one before."""
    random = np.random.default_rng(0)
    rows = []
    for session in range(1500):
        items = [random.integers(50)]
        for _ in range(random.integers(1, 5)):
            goes_back = len(items) > 1 and random.random() < 0.3
            items.append(items[-2] if goes_back else (items[-1] + 1) % 50)
        rows += [(session, item, 10 * session + 7 * step) for step, item in enumerate(items)]
    return pd.DataFrame(rows, columns=["session_id", "item_id", "timestamp"])


def test_short_sessions_teach_the_next_item_and_the_way_back():
    model = ncf.Fusion().fit(visits())
    assert model.chosen_["scoring"]["short_sessions"]
    assert model.recommend_for([20, 21], k=2, exclude_seen=False)["item_id"].tolist() == [22, 20]


def test_the_ranker_learns_on_every_prefix_of_sessions_that_the_parts_lack():
    events = ncf.read(visits())
    spec = ScoringSpec(short_sessions=True)
    held = hold_out(events, "both", spec, np.random.default_rng(0))["next"]
    task = prefix_tasks(events, events.masked(~held))["next"]
    prefixes = np.split(
        task.histories.timeline.lists.indices, task.histories.timeline.lists.indptr[1:-1]
    )
    found = [
        (*prefix, target) for prefix, target in zip(prefixes, task.targets.indices, strict=True)
    ]
    latest = visits().query("session_id >= 1200").groupby("session_id")["item_id"].agg(tuple)
    assert found == [items[:end] for items in latest for end in range(2, len(items) + 1)]
    assert task.has_repeats


def baskets():
    """Each shopper has three staples in every basket, beside two items at random."""
    random = np.random.default_rng(0)
    rows = [
        (user, item, basket)
        for user in range(200)
        for basket in range(1, random.integers(4, 12))
        for item in {user % 90, user % 90 + 1, user % 90 + 2, *random.integers(100, size=2)}
    ]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "basket"])


@pytest.mark.parametrize("time", [None, "basket", ncf.ROW_ORDER])
def test_baskets_numbered_by_each_shopper_teach_repeats_from_everyones_last(time):
    events = ncf.read(baskets(), time=time)
    assert has_own_clocks(events)
    assert not has_short_sessions(events, own_clocks=True)
    held = hold_out(events, "period", ScoringSpec(own_clocks=True), np.random.default_rng(0))
    last = baskets().groupby("user_id")["basket"].transform("max") == baskets()["basket"]
    columns = ["user_id", "item_id"]
    found = events.to_pandas()[held["period"]][columns]
    assert sorted(found.values.tolist()) == sorted(baskets()[last][columns].values.tolist())
    lists = ncf.Fusion(parts=QUICK).fit(events).recommend(k=3, exclude_seen=False)
    assert (lists["item_id"] - lists["user_id"] % 90).between(0, 2).mean() > 0.98


def test_a_clock_that_users_share_is_left_as_it_is():
    assert not has_own_clocks(ncf.read(visits()))
    assert not has_own_clocks(ncf.read(visits().sort_values("timestamp"), time=ncf.ROW_ORDER))
    assert not has_own_clocks(ncf.read(visits(), time=False))


def test_counting_back_ends_every_history_at_one_moment():
    log = pd.DataFrame({"user_id": [1, 1, 1, 1, 2, 2], "item_id": range(6)})
    events = ncf.read(log.assign(timestamp=[1, 2, 2, 3, 1, 2]))
    assert counted_back(events.timeline).tolist() == [0, 1, 1, 2, 1, 2]


def test_nothing_later_than_a_held_out_purchase_stays_in_training():
    log = pd.DataFrame({"item_id": [1, 2, 2, 3], "event": ["purchase", "view", "purchase", "view"]})
    events = ncf.read(log.assign(user_id=1, timestamp=range(4)))
    held = hold_out(events, "next", ScoringSpec(), np.random.default_rng(0))["next"]
    assert events.times[held].tolist() == [2, 3]


def test_two_steps_bring_candidates_that_no_history_holds_together():
    """Each history has two neighbours of a ring, so only two steps lead from 10 to 12."""
    rows = [(user, user % 300 + step, step) for user in range(1200) for step in (0, 1)]
    log = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])
    model = ncf.Fusion(parts=QUICK, shortlist=10).fit(log)
    assert 112 in set(model.recommend_for([110], k=13)["item_id"])


def test_a_few_events_move_the_vector_of_a_short_history_only():
    rows = [(user, item) for user in range(30) for item in range(user, user + 5 + user)]
    state = state_of(
        ncf.IALS(factors=4, epochs=2).fit(pd.DataFrame(rows, columns=["user", "item"]))
    )
    users = np.array([0, 29], np.int32)
    before = state.data.histories.take(users)
    added = before.seen.union(CSR.of_rows(np.array([[20], [0]])), state.data.n_items)
    after = Histories.of(added, state.data.n_items, ordered=False)
    continuation = Continuation(users, before, after, np.ones(2, bool), least_change=0.05)
    moves = state.scorer.continued(continuation).users - state.scorer.users[users]
    assert moves.any(1).tolist() == [True, False]


def test_the_first_question_may_be_for_the_reasons_of_a_long_history_continued():
    rows = [(user, item) for user in range(40) for item in range(user, user + 30)]
    log = pd.DataFrame(rows, columns=["user", "item"])
    asked, warmed = (ncf.Fusion(parts={"mf": {"factors": 4}}).fit(log) for _ in range(2))
    warmed.recommend_for([1, 2])
    lists = [model.recommend(39, history=[0], explain=1) for model in (asked, warmed)]
    pd.testing.assert_frame_equal(*lists)


@pytest.mark.parametrize("ordered", [True, False])
def test_ials_searches_its_l2_on_a_dense_log_only_if_history_has_no_order_to_learn(ordered):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(500, size=(60_000, 3)), columns=["user", "item", "time"])
    events = ncf.read(rows, time="time" if ordered else False)
    assert PRESETS["ials"].searches_settings(events) is not ordered


@pytest.mark.parametrize(("ordered", "most"), [(True, 80), (False, 75)])
def test_ease_is_tried_only_if_its_items_have_most_of_the_rows(ordered, most):
    rows = pd.DataFrame({"user": np.arange(100) // 5, "item": range(100), "time": range(100)})
    events = ncf.read(rows, time="time" if ordered else False)
    parts = (PRESETS["ease"].with_settings(max_items=n) for n in (most - 1, most))
    assert [part.is_default_for(events, ScoringSpec()) for part in parts] == [False, True]


def test_parts_without_features_share_one_view_of_a_typed_log():
    rows = pd.DataFrame({"user_id": np.arange(60) % 6, "item_id": np.arange(60) % 20})
    rows["event"] = np.resize(["purchase", "view", "purchase", "purchase", "view"], 60)
    items = pd.DataFrame({"item_id": range(20), "kind": ["bag", "hat"] * 10})
    data = state_of(ncf.Fusion(parts=["itemknn"]).fit(rows, item_features=items)).data
    first, second = (PRESETS[name].visible(data) for name in ("itemknn", "ease"))
    assert first is second
    assert data.features and not first.features
