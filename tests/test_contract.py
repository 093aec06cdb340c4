"""What every model must do, on planted data with one right answer."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import neuralcf as ncf
from neuralcf.models.registry import MODELS

from .helpers import planted, share_in_own_club

QUICK = {"learning_rate": 0.01}
VARIANTS = [
    ncf.MF(loss="bpr", **QUICK),
    ncf.NeuMF(pretrain=True, batch_size=64),
    ncf.NeuMF(shared=True, layers=(16, 8), dropout=0.1, activation="tanh", **QUICK),
    ncf.IALS(factors=8, popularity_exponent=0.5),
]
ROWS = planted()


@pytest.fixture(scope="module", params=[*(kind() for kind in MODELS.values()), *VARIANTS], ids=repr)
def model(request):
    return request.param.but().fit(ROWS)


def pairs(frame):
    return set(zip(frame["user_id"], frame["item_id"], strict=True))


def test_finds_the_planted_answer(model):
    share = share_in_own_club(model.recommend(k=3))
    assert share < 0.3 if isinstance(model, ncf.Popularity) else share > 0.9


def test_a_dozen_users_are_not_learned_by_heart(model):
    share = share_in_own_club(model.but().fit(planted(users=12, clubs=2)).recommend(k=3), clubs=2)
    assert share > 0.6 or isinstance(model, ncf.Popularity)


def test_lists_are_ranked_unseen_and_in_the_order_asked(model):
    lists = model.recommend(["user-9", "user-2", "user-9"], k=5)
    assert list(lists.columns) == ["user_id", "item_id", "score", "rank"]
    assert lists["user_id"].tolist() == ["user-9"] * 5 + ["user-2"] * 5 + ["user-9"] * 5
    assert lists["rank"].tolist() == [1, 2, 3, 4, 5] * 3
    assert (np.diff(lists["score"].to_numpy().reshape(3, 5)) <= 0).all()
    assert not pairs(lists) & pairs(ROWS)
    assert set(model.seen("user-2")) == set(ROWS["item_id"][ROWS["user_id"] == "user-2"])


def test_a_list_comes_back_short_rather_than_with_a_seen_item(model):
    assert len(model.recommend("user-0", k=1000)) == 60 - 7
    assert len(model.recommend("user-0", k=1000, exclude_seen=False)) == 60
    assert model.recommend([]).empty


def test_predict_agrees_with_recommend(model):
    lists = model.recommend(k=60, exclude_seen=False).sample(frac=0.3, random_state=0)
    scores = model.predict(lists["user_id"], lists["item_id"])
    np.testing.assert_allclose(scores, lists["score"], atol=1e-4, rtol=1e-4)


def test_unknown_ids(model):
    scores = model.predict(["user-0", "nobody", "user-0"], ["club0-1", "club0-1", "nothing"])
    assert np.isnan(scores).tolist() == [False, True, True]
    with pytest.raises(ncf.UnknownIdError, match="'nobody'"):
        model.recommend(["user-0", "nobody"])
    lists = model.recommend(["nobody", "user-0"], k=1, on_unknown="popular")
    counts = ROWS["item_id"].value_counts()
    assert lists["user_id"].tolist() == ["nobody", "user-0"]
    assert counts[lists["item_id"][0]] == counts.max()


def test_the_file_alone_gives_the_same_answers(model, tmp_path):
    model.save(tmp_path / "model.ncf")
    for copy in ncf.load(tmp_path / "model.ncf"), pickle.loads(pickle.dumps(model)):
        assert (type(copy), copy.get_params()) == (type(model), model.get_params())
        assert (copy.history_, copy.chosen_) == (model.history_, model.chosen_)
        pd.testing.assert_frame_equal(copy.recommend(), model.recommend())


def test_the_order_of_rows_does_not_matter(model, tmp_path):
    model.save(tmp_path / "first.ncf")
    model.but().fit(ROWS.sample(frac=1, random_state=1)).save(tmp_path / "second.ncf")
    assert (tmp_path / "first.ncf").read_bytes() == (tmp_path / "second.ncf").read_bytes()


def test_scikit_learn_habits(model):
    fresh = clone(model)
    assert fresh.get_params() == model.get_params()
    assert not hasattr(fresh, "history_")
    with pytest.raises(ncf.NotFittedError):
        fresh.recommend("user-0")
    assert fresh.set_params(random_state=4).get_params()["random_state"] == 4
    with pytest.raises(ncf.SettingError, match="no setting 'colour'"):
        type(model)(colour="red")


def test_a_failed_fit_leaves_the_model_as_it_was(model):
    before = model.recommend("user-1")
    with pytest.raises(ncf.DataError):
        model.fit(ROWS.iloc[:0])
    pd.testing.assert_frame_equal(model.recommend("user-1"), before)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(1, 1)], []),
        ([(1, 1), (1, 2), (2, 1), (2, 1)], [(2, 2)]),
        ([(user, item) for user in range(30) for item in range(3)], []),
        ([(user, user % 2) for user in range(30)], [(user, 1 - user % 2) for user in range(30)]),
    ],
    ids=["one row", "one user has everything", "all have everything", "one item each"],
)
@pytest.mark.parametrize("timed", [False, True])
def test_degenerate_logs(model, rows, expected, timed):
    frame = pd.DataFrame(rows, columns=["user", "item"])
    lists = model.but().fit(frame.assign(time=range(len(rows))) if timed else frame).recommend()
    assert pairs(lists) == set(expected)
    assert np.isfinite(lists["score"]).all()


def test_the_newest_rows_are_learned_too(model):
    """Only validation would hold the newest rows, and only they link the clubs to new items."""
    users = ROWS["user_id"].unique()
    newest = [(user, f"club{n % 6}-new", 99) for n, user in enumerate(users[6:], 6)]
    fitted = model.but().fit(pd.concat([ROWS, pd.DataFrame(newest, columns=ROWS.columns)]))
    best = fitted.recommend(users[:6], k=6)
    assert {(user, f"club{n}-new") for n, user in enumerate(users[:6])} <= pairs(best)
