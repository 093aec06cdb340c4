"""Ids answer alike whether they are searched, looked up, or still packed as in a file."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neuralcf.data.ids import IdMap
from neuralcf.data.labels import Labels

texts = st.text(st.sampled_from("012.aé😀\ud800\0"), max_size=4)
PADDING = [f"x{n:04}" for n in range(3000)]


@given(st.lists(texts, min_size=1))
def test_labels_come_back_as_they_were(given_texts):
    labels = Labels.of(np.array(given_texts, object)).checked()
    assert labels.all().tolist() == given_texts == [*map(labels.at, range(len(given_texts)))]


@pytest.mark.parametrize(
    ("text", "starts"),
    [(b"\xff", [0, 1]), ("é".encode(), [0, 1, 2]), (b"ab", [0, 3]), (b"ab", [0, 2, 1, 2])],
)
def test_labels_that_would_not_decode_are_refused_at_once(text, starts):
    with pytest.raises(ValueError):
        Labels(np.frombuffer(text, np.uint8), np.array(starts)).checked()


@given(st.sets(texts), st.sets(texts), st.lists(texts | st.sampled_from(PADDING)), st.booleans())
def test_a_search_among_texts_finds_what_a_lookup_does(first, added, asked, is_packed):
    values = np.array([*sorted([*first, *PADDING]), *sorted(added - first)], object)
    prepared = IdMap(values)
    prepared.prepare()
    for text in [*asked, *first, *added]:
        ids = IdMap(Labels.of(values) if is_packed else values)
        codes = ids.encode([text])
        assert (codes, ids.take(codes)) == (prepared.encode([text]), values[codes])


@pytest.mark.parametrize(
    ("text", "code"),
    [("6", 3), ("6.0", 3), ("06", -1), ("7", -1), ("5", 3000), ("x", -1), ("9" * 19, -1)],
)
def test_a_search_among_numbers(text, code):
    assert IdMap(np.append(np.arange(0, 6000, 2), 5)).encode([text]) == code


def test_a_few_questions_decode_nothing_else(monkeypatch):
    ids = IdMap(Labels.of(np.array(PADDING, object)))
    monkeypatch.delattr(Labels, "all")
    assert ids.take(ids.encode(ids.split_lists(["x0007,x2999"]))).tolist() == ["x0007", "x2999"]
