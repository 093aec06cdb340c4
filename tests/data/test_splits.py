import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import neuralcf as ncf

COLUMNS = ["user_id", "item_id", "timestamp"]
logs = st.lists(
    st.tuples(st.integers(0, 4), st.sampled_from("abcde"), st.integers(0, 5)), min_size=1
)


def rows_of(events):
    return sorted(events.to_pandas().itertuples(index=False, name=None))


@given(logs, st.randoms())
def test_leave_one_out(rows, random):
    items = {user: {row[1] for row in rows if row[0] == user} for user, _, _ in rows}
    assume(any(len(own) > 1 for own in items.values()))
    train, test = map(rows_of, ncf.leave_one_out(pd.DataFrame(rows, columns=COLUMNS)))
    assert sorted(train + test) == sorted(rows)
    assert {row[:2] for row in train}.isdisjoint(row[:2] for row in test)
    for user, own in items.items():
        held = [row for row in test if row[0] == user]
        assert len({row[1] for row in held}) == (len(own) > 1)
        if held:
            assert max(row[2] for row in held) == max(row[2] for row in rows if row[0] == user)
    random.shuffle(rows)
    assert rows_of(ncf.leave_one_out(pd.DataFrame(rows, columns=COLUMNS))[1]) == test


def test_ties_fall_by_the_seed_and_not_by_the_id():
    basket = pd.DataFrame([(u, i, 7) for u in range(400) for i in range(4)], columns=COLUMNS)
    first, second = (ncf.leave_one_out(basket, random_state=n)[1].to_pandas() for n in (0, 1))
    assert first["item_id"].value_counts().between(70, 130).tolist() == [True] * 4
    assert not first.equals(second)


def test_nothing_to_hold_out():
    with pytest.raises(ncf.DataError, match="two different items"):
        ncf.leave_one_out(pd.DataFrame([(1, "a", 1), (1, "a", 2)], columns=COLUMNS))


ORDERS = pd.DataFrame(
    [("ann", "a", "2024-01-05"), ("ann", "a", "2024-03-01"), ("bob", "b", "2024-02-01")],
    columns=COLUMNS,
)


def test_split_by_time_notices_repeats():
    with pytest.warns(ncf.NeuralCFWarning, match="1 test row with a pair that is also in training"):
        train, test = ncf.split_by_time(ORDERS, at="2024-02-01")
    assert (len(train), len(test), train.n_users) == (1, 2, 1)
    assert len(ncf.split_by_time(ORDERS, "2024-02-01", keep_repeats=True)[1]) == 2
    _, test = ncf.split_by_time(ORDERS, "2024-02-01", keep_repeats=False)
    assert test.to_pandas()["user_id"].tolist() == ["bob"]


def test_split_by_time_needs_rows_on_both_sides():
    with pytest.raises(ncf.DataError, match="run from 2024-01-05"):
        ncf.split_by_time(ORDERS, "2030-01-01")
    with pytest.raises(ncf.DataError, match="no times"):
        ncf.split_by_time(ORDERS[COLUMNS[:2]], "2024-02-01")


def test_a_seed_breaks_ties_as_a_shuffle_of_all_rows_does():
    """As every release has, so that a published split can be made again."""
    events = ncf.read(pd.DataFrame({"user": np.arange(300) // 10, "item": np.arange(300)}))
    last = {row // 10: row for row in np.random.default_rng(5).permutation(300)}
    test = ncf.leave_one_out(events, random_state=5)[1]
    assert test.item_ids.values.tolist() == sorted(last.values())
