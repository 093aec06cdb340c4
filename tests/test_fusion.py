import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import neuralcf as ncf
from neuralcf.data.shop import generate_shop
from neuralcf.engines.logistic import fit_logistic
from neuralcf.models.base import state_of
from neuralcf.models.fusion.holdout import hold_out

from .helpers import planted, share_in_own_club

COLUMNS = ["user", "item", "time"]


def walks(users=600, items=60, steps=6):
    """Each user starts somewhere on a ring of items and goes round it, so only order tells."""
    starts = np.random.default_rng(0).integers(items, size=users)
    rows = [(u, (s + n) % items, 100 * u + n) for u, s in enumerate(starts) for n in range(steps)]
    return pd.DataFrame(rows, columns=COLUMNS)


@pytest.mark.parametrize("model", [ncf.History(), ncf.Fusion(horizon="next")], ids=repr)
def test_order_is_used_where_there_are_times(model):
    train, test = ncf.leave_one_out(walks())
    assert ncf.evaluate(model.fit(train), test, k=1)["hr"] > 0.95
    assert ncf.evaluate(model.fit(train.to_pandas().iloc[:, :2]), test, k=1)["hr"] < 0.7


def test_rows_that_share_a_time_have_no_order():
    baskets = walks().assign(time=lambda rows: rows["user"])  # Listed in the order of the ring.
    best = ncf.History().fit(baskets).recommend(k=1)["item_id"].to_numpy()
    after = (baskets.groupby("user")["item"].last().to_numpy() + 1) % 60
    assert 0.25 < (best == after).mean() < 0.75


@pytest.fixture(scope="module")
def shop():
    return ncf.read(generate_shop(customers=800))


@pytest.mark.parametrize("future", [False, True])
def test_fusion_is_no_worse_than_its_parts(shop, future):
    train, test = ncf.split_by_time(shop, "2025-07-15") if future else ncf.leave_one_out(shop)
    fusion = ncf.evaluate(ncf.Fusion().fit(train), test)
    for part in ncf.EASE(), ncf.ItemKNN(), ncf.IALS(), ncf.History():
        gains = fusion.per_user["ndcg@10"] - ncf.evaluate(part.fit(train), test).per_user["ndcg@10"]
        assert gains.mean() > -2 * gains.sem(), part


def test_a_useless_part_is_dropped_and_reported(shop, monkeypatch):
    from neuralcf.models.fusion.parts import USUAL

    monkeypatch.setitem(USUAL, "mf", ncf.MF(epochs=0, factors=1))
    model = ncf.Fusion().fit(shop)
    report = model.contributions_.set_index("part")
    assert set(model.chosen_["parts"]) == set(report.index[report["kept"]])
    assert not report["kept"]["mf"]
    assert report["alone"]["mf"] < 0.05 < report["alone"]["history"]
    assert not any(name.startswith("mf.") for name in model.weights_)


def test_parts_chosen_by_hand_are_all_kept_with_their_settings(tmp_path):
    parts = {"neumf": {"factors": 3, "layers": (6, 4), "epochs": 1}, "ease": {"l2": 7}}
    model = ncf.Fusion(parts=parts).fit(planted())
    model.save(tmp_path / "m.ncf")
    loaded = ncf.load(tmp_path / "m.ncf")
    assert list(loaded.chosen_["parts"]) == ["neumf", "ease"]
    assert loaded.chosen_["parts"]["ease"]["l2"] == 7
    pd.testing.assert_frame_equal(loaded.recommend(), model.recommend())
    for bad in ["svd"], [], {"ease": {"factors": 3}}, {"ease": 5}:
        with pytest.raises(ncf.SettingError):
            ncf.Fusion(parts=bad)


def test_ten_users():
    rows = planted(users=10, clubs=2)
    assert share_in_own_club(ncf.Fusion().fit(rows).recommend(k=2), clubs=2) > 0.9


@pytest.mark.parametrize("timed", [True, False])
def test_what_people_take_again_comes_first_when_seen_items_count(timed):
    """Each week a user takes two of three staples, and one item at random."""
    random, rows = np.random.default_rng(0), []
    for user in range(200):
        staples = random.choice(150, 3, replace=False)
        for week in range(16):
            basket = [*random.choice(staples, 2, replace=False), random.integers(150)]
            rows += [(user, item, week) for item in basket]
    train, test = ncf.split_by_time(pd.DataFrame(rows, columns=COLUMNS), 14, keep_repeats=True)
    model = ncf.Fusion().fit(train.to_pandas().iloc[:, : 2 + timed])
    assert ncf.evaluate(model, test, k=3, exclude_seen=False)["precision"] > 0.85


@pytest.mark.parametrize("timed", [True, False])
def test_a_shortlist_finds_the_same_items_and_still_fills_long_lists(timed):
    rows = planted(users=900, clubs=30).iloc[:, : 2 + timed]
    rows = rows.assign(timestamp=np.random.default_rng(0).random(len(rows))) if timed else rows
    model = ncf.Fusion(shortlist=10).fit(rows)
    assert state_of(model).scorer.evidence.candidate_generator
    assert share_in_own_club(model.recommend(k=3), clubs=30) > 0.95
    long = model.recommend(k=200)
    assert len(long) == 900 * 200
    pd.testing.assert_frame_equal(
        long[long["rank"] <= 10].reset_index(drop=True), model.recommend()
    )
    others = [item for item in model.item_ids_ if not item.startswith("club0-")]
    for allow in others[-3:], others[-40:]:  # Few enough to list, or more; none in the shortlist.
        assert set(model.recommend("user-0", k=40, allow=allow)["item_id"]) == set(allow)
    guest = model.recommend_for(["club7-1", "club7-2", "club7-3"], k=3, explain=1)
    assert guest["item_id"].str.startswith("club7-").all()
    assert guest["because"].str.len().all()
    assert "shortlist" in ncf.evaluate(model, long.iloc[:9, :2]).protocol
    lists = model.recommend(["user-0", "user-1"], k=5, exclude_seen=False)
    assert model.predict(lists["user_id"], lists["item_id"]) == pytest.approx(
        lists["score"], abs=1e-4
    )


def test_what_is_held_out_is_newer_than_what_is_kept(shop):
    held = hold_out(shop, "both", np.random.default_rng(0))
    assert shop.times[held["period"]].min() > shop.times[~held["period"]].max()
    rows = shop.to_pandas()[~held["period"]]
    newest = rows.groupby("user_id")["timestamp"].transform("max")
    assert (rows["timestamp"] == newest)[held["next"][~held["period"]]].all()
    assert list(hold_out(shop, "period", np.random.default_rng(0))) == ["period"]
    assert list(hold_out(shop, "next", np.random.default_rng(0))) == ["next"]


def test_a_period_is_found_in_coarse_times_or_refused(shop):
    quarters = shop.to_pandas().assign(timestamp=shop.moments * 4 // 300)
    events = ncf.read(quarters[quarters["timestamp"] < 3])
    period = hold_out(events, "period", np.random.default_rng(0))["period"]
    assert (period == (events.times == 2)).all()
    with pytest.raises(ncf.SettingError, match="needs times"):
        ncf.Fusion(horizon="period").fit(quarters.iloc[:, :2])


def test_logistic_regression_against_scikit_learn():
    random = np.random.default_rng(0)
    signals = random.normal(size=(3, 500))
    outcomes = signals[0] - signals[2] + random.normal(size=500) > 1
    design = np.vstack([signals, np.ones(500)]).T
    expected = LogisticRegression(fit_intercept=False, tol=1e-8).fit(design, outcomes).coef_[0]
    assert fit_logistic(signals, outcomes) == pytest.approx(expected, abs=1e-4)
