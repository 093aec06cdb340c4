"""`forget`: what leaves a model's file, and what later updates do. The contract has the rest."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import neuralcf as ncf
from neuralcf.errors import DataError, NeuralCFWarning, SettingError
from neuralcf.event_types import POSITIVE, Role
from neuralcf.models.accessors import state_of
from neuralcf.models.fusion.components.presets import PRESETS
from neuralcf.models.single_models import SINGLE_MODELS
from neuralcf.persistence import archive, training_data
from neuralcf.testing.clubs import planted, share_in_own_club
from tests.helpers import plain_bytes, read_plain

ROWS = planted()
ROLES = POSITIVE, [Role.TARGET]


def stored(model):
    return {name: one.tolist() for name, one in training_data.pack(state_of(model).data)[1].items()}


class Timed(ncf.Model):
    """A model of one's own that keeps each user's items, and does not give its shapes."""

    def _algorithm(self):
        return TimedAlgorithm(self)


class TimedAlgorithm(ncf.Algorithm):
    uses_time = uses_weights = True

    def fit(self, events, run):
        return ncf.FitResult({"rows": np.stack([events.users, events.items])})

    def scorer(self, weights, data):
        return ncf.FunctionScorer(data, lambda lists: np.zeros((len(lists), data.n_items)))


@given(
    st.lists(st.tuples(*[st.integers(0, 5)] * 3, st.integers(1, 3)), max_size=30),
    st.sets(st.integers(0, 5)),
)
def test_what_is_left_is_what_the_other_rows_alone_give(rows, users):
    anchor = [(9, item, 20 + item, 1) for item in range(7)]
    frame = pd.DataFrame(anchor + rows, columns=["user", "item", "time", "weight"])
    users &= set(frame["user"])
    left = Timed().fit(frame).forget(users)
    fresh = Timed().fit(frame[~frame["user"].isin(users)])
    assert stored(left) == stored(fresh)
    assert left.weights_["rows"].tolist() == fresh.weights_["rows"].tolist()


@pytest.mark.parametrize("users", [16, 60], ids=["as many as factors", "as many as items"])
def test_only_the_forgotten_vectors_go(users, tmp_path):
    model = ncf.IALS(factors=16, epochs=2, l2=0.1, patience=None).fit(planted(users))
    before = model.embeddings("users"), model.embeddings("items")
    model.forget("user-3", "club1-1").save(tmp_path / "m.ncf")
    pd.testing.assert_frame_equal(model.embeddings("users"), before[0].drop("user-3"))
    pd.testing.assert_frame_equal(model.embeddings("items"), before[1].drop("club1-1"))
    for vector in before[0].loc["user-3"], before[1].loc["club1-1"]:
        assert vector.to_numpy().tobytes() not in plain_bytes(tmp_path / "m.ncf")


def test_no_part_of_fusion_keeps_an_array_at_its_old_size(tmp_path):
    """Each count of this log is its own, and above any layer's width, so every axis is telling."""
    rows = planted(users=421, clubs=7, size=47, each=9).assign(event="buy")
    views = rows.sample(500, random_state=0).assign(event="view", timestamp=-1)
    returns = rows.sample(300, random_state=1).assign(event="return", timestamp=30)
    rows = pd.concat([rows, rows.iloc[::3].assign(timestamp=20), views, returns])
    rows["title"] = "The " + rows["item_id"].str[:5] + " thing " + rows["item_id"]
    events = ncf.read(rows, event="event", target="buy", dislike="return", name="title")
    users = pd.DataFrame({"user_id": events.user_ids.values, "tier": np.arange(421) % 3})
    parts = [name for name in PRESETS if name not in SINGLE_MODELS] + ["ease", "itemknn"]
    model = ncf.Fusion(parts=parts).fit(events, user_features=users)
    data = state_of(model).data
    counts = {data.n_users, data.n_items, len(rows)}
    for seen in data.seen, data.had, *(data.learned(roles, True).seen for roles in ROLES):
        counts.add(len(seen.indices))
    gone = ["user-300", "user-100"], ["club1-11", "club5-22"]
    model.forget(*gone).save(path := tmp_path / "m.ncf")
    lengths = counts | {count + 1 for count in counts}
    assert not [name for name, one in read_plain(path)[1].items() if lengths & set(one.shape)]
    assert not [one for ids in gone for one in ids if one.encode() in plain_bytes(path)]
    assert share_in_own_club(ncf.load(path).recommend(k=2), 7) > 0.9


def test_an_update_after_the_only_other_time_is_forgotten():
    rows = pd.DataFrame({"user": [1, 1, 2, 2], "item": list("abab"), "time": [1, 2, 1, 1]})
    model = ncf.History(epochs=1).fit(rows).forget(1)
    model.partial_fit(pd.DataFrame({"user": [3], "item": "a", "time": 1}))
    assert model.recommend(3)["item_id"].tolist() == ["b"]


def test_features_and_names_go_and_a_table_brings_nothing_back(tmp_path):
    users = pd.DataFrame({"user_id": ROWS["user_id"].unique(), "tier": ["a", "b"] * 120})
    items = pd.DataFrame({"item_id": ROWS["item_id"].unique()})
    items["club"] = items["item_id"].str[:5]
    items["title"] = "A thing called " + items["item_id"]
    events = ncf.read(ROWS.assign(title="The " + ROWS["item_id"] + "!"), name="title")
    model = ncf.MF(epochs=1, factors=4).fit(events, user_features=users, item_features=items)
    model.forget("user-101", "club1-1")
    model.partial_fit(user_features=users, item_features=items)
    model.partial_fit(user_features=users[users["user_id"] == "user-101"])
    model.partial_fit(item_features=items[items["item_id"] == "club1-1"])
    model.save(tmp_path / "m.ncf")
    assert b"club1-1" not in plain_bytes(tmp_path / "m.ncf")
    assert b"user-101" not in plain_bytes(tmp_path / "m.ncf")
    assert len(state_of(ncf.load(tmp_path / "m.ncf")).data.features["user"].fields[0].codes) == 239


def test_an_unknown_id_is_kept_out_however_it_is_spelled():
    rows = pd.DataFrame({"user": [1, 1, 2, 3], "item": ["a", "b", "a", "b"]})
    model = ncf.Popularity().fit(rows)
    with pytest.warns(NeuralCFWarning, match="does not know the user '4'"):
        model.forget(["2.0", 4])
    model.forget([2, "4"])  # Asking twice is no mistake.
    model.partial_fit(pd.DataFrame({"user": ["2", "4", "5"], "item": "b"}), force=True)
    assert model.user_ids_.tolist() == [1, 3, 5]
    assert model.last_update_ == {"rows": 1, "skipped": 2, "users": 1, "items": 0}
    model.partial_fit(pd.DataFrame({"user": [2], "item": "b"}))
    assert model.last_update_["skipped"] == 1
    assert 2 in model.fit(rows).user_ids_


@pytest.mark.parametrize("crawler_goes", [False, True])
def test_a_model_with_a_crawler(crawler_goes, tmp_path):
    crawled = [("bot", item, 0) for item in [*ROWS["item_id"].unique(), *map(str, range(1200))]]
    model = ncf.EASE(l2=5).fit(pd.concat([ROWS, pd.DataFrame(crawled, columns=ROWS.columns)]))
    model.forget(["user-0", "bot"][: 1 + crawler_goes], ["club0-0", "7"]).save(tmp_path / "m.ncf")
    model = ncf.load(tmp_path / "m.ncf")
    assert len(model.item_ids_) == (59 if crawler_goes else 1258)
    assert ("crawlers" in model.chosen_) != crawler_goes
    assert share_in_own_club(model.recommend(["user-1", "user-6", "user-8"], k=2)) == 1


@pytest.mark.filterwarnings("ignore:a shortlist of")
def test_an_index_loses_the_items(tmp_path):
    model = ncf.IALS(factors=8, epochs=3, l2=0.1).fit(ROWS).build_index()
    model.forget(items="club0-0").save(tmp_path / "m.ncf")
    assert share_in_own_club(ncf.load(tmp_path / "m.ncf").recommend(k=2)) > 0.9


def test_later_baskets_are_not_taken_for_old_ones(tmp_path):
    (tmp_path / "old.csv").write_text("a,b\nb,c\na,c\n")
    (tmp_path / "new.csv").write_text("a,b\n")
    model = ncf.Popularity().fit(ncf.read(tmp_path / "old.csv", layout="baskets")).forget(1)
    assert model.partial_fit(tmp_path / "new.csv").user_ids_.tolist() == [2, 3, 4]


def test_bad_requests_change_nothing():
    model = ncf.Popularity().fit(ROWS)
    with pytest.raises(DataError, match="without any rows"):
        model.forget(model.user_ids_)
    with pytest.raises(SettingError, match="is no id"):
        model.forget(["user-1", None])
    assert len(model.forget().user_ids_) == 240


def test_the_command_and_the_identity(command):
    dated = ROWS.assign(
        timestamp=pd.to_datetime("2024-03-01") + ROWS["timestamp"] * pd.Timedelta("1D")
    )
    model = ncf.IALS(factors=4, epochs=2, l2=0.1).fit(dated)
    assert "checksum" not in model.recommend("user-1").attrs
    model.save("shop.ncf")
    facts = json.loads(command("inspect shop.ncf --json").out)
    assert facts["checksum"] == model.recommend("user-1").attrs["checksum"]
    assert (facts["first_time"], facts["last_time"]) == (
        "2024-03-01T00:00:00Z",
        "2024-03-07T00:00:00Z",
    )
    assert (facts["rows"], facts["users"], facts["items"]) == (1680, 240, 60)
    assert facts["validation"] == max(one["validation"] or 0 for one in model.history_)
    assert "checksum" not in model.forget("user-2").recommend("user-1").attrs

    said = command("forget shop.ncf --user user-1,user-7 --item club0-0").out
    assert said == "shop.ncf: removed 2 users and 1 item\n"
    shown = command("inspect shop.ncf").out
    assert "238 users, 59 items" in shown
    assert archive.checksum_at("shop.ncf") in shown
    assert facts["checksum"] not in shown
    assert "--user ID" in command("forget shop.ncf", status=2).err
    assert "no model file" in command("inspect other.ncf", status=2).err
