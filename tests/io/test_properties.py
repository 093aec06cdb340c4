import csv
import io
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from neuralcf.data.ids import IdMap
from neuralcf.data.interactions import Interactions
from neuralcf.errors import DataError
from neuralcf.io import read

overwrites_its_file = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
texts = st.sampled_from(["007", "7", "NA", "1e3", "-1"]) | st.text(
    'ab1é東 ,;"|\\', min_size=1, max_size=4
).map(str.strip).filter(bool)
id_kinds = st.sampled_from([texts, st.integers(0, 5), st.integers(-(2**63), 2**63 - 1)])
time_kinds = st.sampled_from(
    [
        st.integers(0, 2 * 10**18),
        st.floats(0, 2e9),
        st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1)),
    ]
)


@st.composite
def frames(draw):
    row = st.tuples(
        draw(id_kinds), draw(id_kinds), draw(time_kinds), st.floats(0.125, 99, width=32)
    )
    rows = draw(st.lists(row, min_size=1, max_size=12))
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp", "weight"])


def essence(events):
    arrays = (events.users, events.items, events.times, events.weights)
    ids = [list(map(str, one.values)) for one in (events.user_ids, events.item_ids)]
    return [one.tolist() for one in arrays], events.times.dtype, ids


@overwrites_its_file
@given(frames(), st.sampled_from(",;\t|"), st.sampled_from(["utf-8", "utf-16"]), st.randoms())
def test_any_source_and_order_gives_the_same_table(tmp_path, frame, separator, encoding, random):
    events = read(frame)
    assert len(events) == len(frame)
    shuffled = events.to_pandas().iloc[random.sample(range(len(frame)), len(frame))]
    shuffled.to_csv(tmp_path / "text", sep=separator, encoding=encoding, index=False)
    shuffled.to_parquet(tmp_path / "parquet", index=False)
    for source in (shuffled, tmp_path / "text", tmp_path / "parquet"):
        assert essence(read(source)) == essence(events)
    assert read(shuffled).reading == events.reading


@overwrites_its_file
@given(
    st.lists(
        st.lists(
            st.sampled_from(["1", "20", "03", "a", " b", "", "1e3", "x,y"]), min_size=2, max_size=4
        ),
        max_size=5,
    )
)
def test_every_line_is_a_row_or_counted_or_refused(write, rows, lines):
    lines = [["1", "1", "1"], *lines]
    text = io.StringIO()
    csv.writer(text).writerows([["user", "item", "note"], *lines])
    path = write(text.getvalue())
    if any(any(line) and (len(line) < 3 or any(line[3:])) for line in lines):
        with pytest.raises(DataError, match=r"line \d"):
            read(path)
        return
    events = read(path)
    pairs = [(user.strip(), item.strip()) for user, item, *_ in lines if user and item]
    assert sorted((str(user), str(item)) for user, item in rows(events)) == sorted(pairs)
    assert len(events) + sum(events.reading["left_out"].values()) == sum(
        len(one) > 2 for one in lines
    )


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3)), st.sampled_from([4, 2**31 - 1]))
def test_sorting_agrees_with_python(triples, size):
    ids = IdMap(np.broadcast_to(0, size))
    triples = [(size - 1 - user, item, time) for user, item, time in triples]
    users, items, times = np.array(triples, np.int32).reshape(-1, 3).T
    events = Interactions(users, items, ids, ids, times).sorted()
    assert list(zip(events.users, events.items, events.times, strict=True)) == sorted(triples)
