import json

import numpy as np
import pandas as pd
import pytest

import neuralcf as ncf
from neuralcf.persistence import archive
from tests.helpers import planted, read_plain

ROWS = planted(users=1200, clubs=300, size=12, each=9)


@pytest.fixture(scope="module")
def exact():
    return ncf.IALS(factors=48, epochs=3, patience=None, l2=0.01).fit(ROWS)


@pytest.fixture
def indexed(exact, tmp_path):
    exact.save(tmp_path / "m.ncf")
    return ncf.load(tmp_path / "m.ncf").build_index(0.3)


def recall_of(model, exact):
    best = exact.recommend()
    return len(best.merge(model.recommend(), on=["user_id", "item_id"])) / len(best)


def test_the_stated_recall_is_the_true_one_and_scores_are_exact(exact, indexed):
    assert exact.index_ is None
    assert 0.3 <= recall_of(indexed, exact) < 1
    assert indexed.index_["recall"] == pytest.approx(recall_of(indexed, exact), abs=0.03)
    lists = indexed.recommend()
    scores = exact.predict(lists["user_id"], lists["item_id"])
    assert lists["score"].to_numpy() == pytest.approx(scores, abs=1e-6)
    assert lists.merge(ROWS, on=["user_id", "item_id"]).empty


def test_a_higher_target_takes_a_longer_shortlist_and_warns_when_it_is_no_use(exact, indexed):
    short = indexed.index_["shortlist"]
    with pytest.warns(ncf.NeuralCFWarning, match="saves little"):
        indexed.build_index(0.9)
    assert indexed.index_["shortlist"] > short
    assert recall_of(indexed, exact) >= 0.9


def test_filters_long_lists_guests_and_evaluation_work_through_it(exact, indexed):
    allow = exact.item_ids_[::3]
    assert indexed.recommend("user-1", 500, allow=allow)["item_id"].isin(allow).sum() == 500
    assert len(indexed.recommend("user-1", 2000)) == 2000
    guest = indexed.recommend_for(exact.seen("user-7"), 3, explain=1)
    assert (
        guest["item_id"].tolist()
        == exact.recommend_for(exact.seen("user-7"), 3)["item_id"].tolist()
    )
    test = exact.recommend(k=1)[["user_id", "item_id"]]
    assert "shortlist" in ncf.evaluate(indexed, test).protocol


def test_it_is_saved_follows_updates_and_goes_with_a_new_fit(exact, indexed, tmp_path):
    indexed.save(tmp_path / "i.ncf")
    model = ncf.load(tmp_path / "i.ncf")
    assert model.index_ == indexed.index_
    assert model.recommend().equals(indexed.recommend())
    model.partial_fit(pd.DataFrame({"user_id": ["user-0", "zed"], "item_id": "new"}))
    assert model.index_["target"] == 0.3
    assert len(model.recommend_for(["new"])) == 10
    assert model.fit(ROWS).index_ is None
    assert indexed.drop_index().recommend().equals(exact.recommend())


def test_a_bad_index_or_request_is_refused(indexed, tmp_path):
    indexed.save(path := tmp_path / "i.ncf")
    document, arrays = read_plain(path)
    codes = np.full_like(arrays["index.similar_codes"], 60_000)
    archive.write(path, document, arrays | {"index.similar_codes": codes})
    with pytest.raises(ncf.ModelFileError, match=r"index\.similar"):
        ncf.load(path)
    with pytest.raises(ncf.SettingError, match="recall"):
        indexed.build_index(95)
    with pytest.raises(ncf.SettingError, match="an index is for"):
        ncf.Popularity().fit(ROWS).build_index()


def test_the_command(exact, command):
    exact.save("m.ncf")
    facts = json.loads(command("index m.ncf --recall 0.3 -o i.ncf --json").out)["index"]
    assert (ncf.load("i.ncf").index_, ncf.load("m.ncf").index_) == (facts, None)
    assert "every item is scored" in command("index i.ncf --drop").out
    assert ncf.load("i.ncf").index_ is None
