"""Trending, bought together, buy again and audiences, as lists under the one ranker's rules."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import neuralcf as ncf
from neuralcf.errors import NeuralCFWarning, SettingError, UnknownIdError
from neuralcf.inference import audience
from neuralcf.models.accessors import state_of
from neuralcf.testing.clubs import planted, share_in_own_club
from tests.helpers import plain_bytes
from tests.training.test_activity import log, seasons

FORMATS = Path(__file__).parents[1] / "formats"
ANN = [
    *(("ann", "milk", day, "buy") for day in (60, 70, 80, 90)),
    *(("ann", "bread", day, "buy") for day in (80, 90)),
    ("ann", "jam", 90, "buy"),
    ("ann", "candle", 10, "buy"),
    ("ann", "shoes", 85, "buy"),
    ("ann", "shoes", 86, "return"),
    ("ann", "tea", 95, "view"),
]
CATALOG = pd.DataFrame(
    [
        *((item, "food", 3) for item in ("milk", "bread", "jam", "tea")),
        *((item, "party", 3) for item in ("bunting", "bauble", "candle")),
        ("shoes", "wear", 3),
    ],
    columns=["item_id", "aisle", "stock"],
)


def shop():
    rows = pd.concat([seasons().assign(event="buy"), log(ANN, "event")])
    return ncf.EASE(l2=5).fit(ncf.read(rows, event="event", target="buy", dislike="return"))


def items(lists):
    return lists["item_id"].tolist()


def test_strangers_get_what_sells_now_and_updates_move_time_on():
    model = ncf.EASE(l2=5).fit(seasons())
    assert list(model.trending().columns) == ["item_id", "score", "rank"]
    assert items(model.trending()) == ["bauble", "tea", "bunting"]
    assert items(model.recommend("nobody", on_unknown="popular")) == items(model.trending())
    assert items(model.recommend_for([])) == items(model.trending())
    model.partial_fit(log([(f"a{day}", "bunting", 200 + day) for day in range(9)]))
    assert model.last_update_["rows"] == 0, "EASE takes repeats for copies"
    assert items(model.trending(1)) == ["bunting"]


def test_bought_together_by_hand():
    """Without times each user is a basket, which counts less by the root of its size."""
    baskets = {1: "ab", 2: "ab", 3: "acde", 4: "f"}
    rows = pd.DataFrame(
        [(n, one) for n, own in baskets.items() for one in own], columns=["user", "item"]
    )
    lists = ncf.Popularity().fit(rows).similar_items(["a", "f"], 2, by="basket")
    assert list(lists.columns) == ["similar_to", "item_id", "score", "rank"]
    assert items(lists) == ["b", "c"]
    total = 2 / 2**0.5 + 1 / 2
    assert lists["score"].tolist() == pytest.approx([2 / 2**0.5 / total, 1 / 2 / total])


def test_bought_together_is_not_bought_by_the_same_people():
    rows = [(user, item, 0) for user in range(3) for item in ("mug", "papers")]
    rows += [(user, item, day) for user in range(9) for day, item in ((1, "mug"), (2, "cup"))]
    model = ncf.EASE(l2=1).fit(log(rows))
    assert items(model.similar_items("mug", 1)) == ["cup"]
    assert items(model.similar_items("mug", by="basket")) == ["papers"]
    with pytest.raises(SettingError, match="likeness, basket"):
        model.similar_items("mug", by="colour")
    with pytest.warns(NeuralCFWarning, match="nothing is bought together"):
        assert ncf.Popularity().fit(seasons()).similar_items("tea", by="basket").empty


def test_buy_again_goes_by_how_often_and_how_lately_and_skips_views_and_returns():
    model = shop()
    assert items(model.recommend("ann", only_seen=True)) == ["milk", "bread", "jam", "candle"]
    since = pd.DataFrame(
        [("shoes", "buy"), ("milk", "return"), ("bauble", "view"), *[("jam", "buy")] * 3],
        columns=["item_id", "event"],
    )
    lists = model.recommend(["ann", "a3"], only_seen=True, history={"ann": since})
    assert items(lists) == ["jam", "shoes", "bread", "candle", "bunting"]
    assert items(model.recommend_for(["jam", "candle", "jam"], only_seen=True)) == ["jam", "candle"]
    assert model.recommend("nobody", only_seen=True, on_unknown="popular").empty
    with pytest.raises(UnknownIdError, match="'nobody'"):
        model.recommend(["ann", "nobody"], only_seen=True)


def test_rules_and_filters_hold_for_every_job():
    sold_out = CATALOG.assign(stock=~CATALOG["item_id"].isin(["bauble", "bread"]) * 3)
    model = shop().set_catalog(sold_out, where="stock>0")
    assert items(model.trending(1)) == ["tea"]
    assert items(model.trending(where="aisle=party", deny="candle")) == ["bunting"]
    assert len(model.trending(max_per={"aisle": 1})) == 3
    assert items(model.similar_items("milk", by="basket")) == ["jam"]
    assert model.similar_items("milk", by="basket", where="aisle=party").empty
    assert items(model.recommend("ann", only_seen=True, max_per={"aisle": 1})) == ["milk", "candle"]
    assert items(model.recommend("ann", only_seen=True, allow=["jam", "tea"])) == ["jam"]
    assert len(model.recommend("ann", only_seen=True, diversity=0.5)) == 3
    with pytest.warns(NeuralCFWarning, match="'bauble', 'tea'"):
        lists = model.recommend_users(["bauble", "tea", "candle"], 2, where="aisle=party")
    assert items(lists) == ["candle"] * 2


def test_a_new_catalogue_does_not_bring_a_retired_item_back(tmp_path):
    shop().set_catalog(CATALOG).forget(items="candle").set_catalog(CATALOG).save(tmp_path / "m.ncf")
    assert b"candle" not in plain_bytes(tmp_path / "m.ncf")


def test_an_audience_by_hand():
    """Popularity ranks a, b, c, d. Activity is one more than a user's number of items."""
    own = {"ann": "abc", "bob": "a", "cai": "ab", "dev": "abcd"}
    rows = pd.DataFrame(
        [(n, one) for n, its in own.items() for one in its], columns=["user", "item"]
    )
    model = ncf.Popularity().fit(rows)
    lists = model.recommend_users("d")
    assert lists["user_id"].tolist() == ["ann", "cai", "bob"]
    assert lists["score"].tolist() == pytest.approx([4 / 11, 3 / 12, 2 / 13])
    assert model.recommend_users("d", 1, exclude_seen=False)["user_id"].tolist() == ["dev"]
    assert model.recommend_users("d", allow=["bob", "cai"], deny="cai")["user_id"].tolist() == [
        "bob"
    ]
    assert model.recommend_users("a").empty
    assert model.recommend_users([]).empty
    with pytest.raises(UnknownIdError, match="item 'e'"):
        model.recommend_users("e")
    with pytest.warns(NeuralCFWarning, match="user ids here"):
        model.recommend_users("d", deny="opted-out.csv")


def test_an_audience_has_no_anonymous_session_and_nobody_who_returned_the_item():
    rows = log([*ANN, (None, "milk", 90, "buy"), ("bob", "milk", 1, "buy")], "event")
    events = ncf.read(
        rows.assign(visit="v"), session="visit", event="event", target="buy", dislike="return"
    )
    assert events.n_users == 3
    model = ncf.Popularity().fit(events)
    assert model.recommend_users("shoes", exclude_seen=False)["user_id"].tolist() == ["bob"]
    assert model.recommend_users("tea")["user_id"].tolist() == ["ann", "bob"]


def test_rounds_stop_early_and_change_no_audience(monkeypatch):
    random = np.random.default_rng(0)
    rows = log(zip(random.zipf(1.3, 3000) % 400, *random.integers(80, size=(2, 3000)), strict=True))
    model = ncf.ItemKNN().fit(rows)
    whole = model.recommend_users(k=5)
    scored, scores = [], audience.Audiences._scores
    monkeypatch.setattr(audience, "_USERS_PER_ROUND", 7)
    monkeypatch.setattr(audience, "_ITEMS_PER_PASS", 50)
    monkeypatch.setattr(
        audience.Audiences, "_scores", lambda *given: scored.extend(given[1]) or scores(*given)
    )
    pd.testing.assert_frame_equal(model.recommend_users(k=5), whole)
    assert len(set(scored)) < len(model.user_ids_)


def test_a_large_catalogues_ranks_are_estimated(monkeypatch):
    monkeypatch.setattr(audience, "_MAX_EXACT_ITEMS", 10)
    monkeypatch.setattr(audience, "_SAMPLED_ITEMS", 12)
    assert share_in_own_club(ncf.EASE(l2=5).fit(planted()).recommend_users(k=4)) > 0.95


def test_an_older_file_gives_what_it_can():
    model = ncf.load(next((FORMATS / "3").glob("[eE][aA][sS][eE].ncf")))
    item, user = model.item_ids_[0], model.user_ids_[0]
    assert model.trending(1)["score"][0] == state_of(model).data.popularity.max()
    assert len(model.recommend_users(item, 2)) == 2
    with pytest.raises(SettingError, match="kept no baskets: train it again"):
        model.similar_items(item, by="basket")
    with pytest.raises(SettingError, match="kept no repeats: train it again"):
        model.recommend(user, only_seen=True)
    assert user not in model.forget(user).user_ids_


def test_the_commands_give_pythons_lists(command):
    model = shop().set_catalog(CATALOG)
    model.save("shop.ncf")
    for line, expected in {
        "trending shop.ncf -k 3 --max-per aisle=1": model.trending(3, max_per={"aisle": 1}),
        "similar shop.ncf --all --by basket": model.similar_items(by="basket"),
        "recommend shop.ncf --all --only-seen": model.recommend(only_seen=True),
        "audience shop.ncf --item jam,tea -k 4 --deny a98": model.recommend_users(
            ["jam", "tea"], 4, deny="a98"
        ),
    }.items():
        command(f"{line} -o lists.csv")
        pd.testing.assert_frame_equal(pd.read_csv("lists.csv"), expected, check_dtype=False)
        assert json.loads(command(f"{line} --json").out)
    assert "--item ID" in command("audience shop.ncf", status=2).err
