"""How results look in a notebook."""

from xml.etree.ElementTree import fromstring

import pytest

import neuralcf as ncf
from neuralcf.text import html_table
from tests.helpers import planted

MARKUP = "<script>alert(1)</script> & <b>"


def shown(html):
    """Return the rows of cells and the lines of text, once the markup is known to be our own."""
    root = fromstring(html.replace("<br>", "\n"))
    assert {one.tag for one in root.iter()} <= {
        *["div", "p", "table", "thead", "tbody", "tr", "th", "td"]
    }
    rows = [[cell.text or "" for cell in row] for row in root.iter("tr")]
    return rows, [line for one in root.iter("p") for line in one.text.split("\n")]


def assert_shows_what_it_prints(result):
    rows, lines = shown(result._repr_html_())
    words = " ".join([*lines, *(cell for row in rows for cell in row)]).split()
    assert sorted(words) == sorted(repr(result).split())
    return rows


def test_text_stays_text_wherever_it_is():
    html = html_table([MARKUP], [[MARKUP], [0.5]], above=[MARKUP], below=["turned\u202eround"])
    assert shown(html) == ([[MARKUP], [MARKUP], ["0.5000"]], [MARKUP, r"turned\u202eround"])


def test_an_evaluation_has_a_row_for_each_metric():
    train, test = ncf.leave_one_out(planted())
    rows = assert_shows_what_it_prints(ncf.evaluate(ncf.Popularity().fit(train), test, k=[1, 5]))
    assert rows[0] == ["", "@1", "@5"]
    assert [row[0] for row in rows[1:3]] == ["HR", "NDCG"]


def test_a_comparison_has_a_row_for_each_model():
    comparison = ncf.compare(planted(), {MARKUP: "itemknn", "base": "popularity"}, threads=1)
    rows = assert_shows_what_it_prints(comparison)
    assert {row[0] for row in rows[1:]} == {MARKUP, "base"}


def test_a_tuning_has_a_row_for_each_of_the_best_trials():
    pytest.importorskip("optuna")
    assert len(assert_shows_what_it_prints(ncf.tune(planted(), "itemknn", trials=3))) == 4
    with pytest.warns(ncf.NeuralCFWarning, match="before the first trial"):
        assert assert_shows_what_it_prints(ncf.tune(planted(), "itemknn", budget=0)) == []


def test_a_log_shows_its_first_rows_and_how_it_was_read():
    frame = planted().assign(item_id=lambda rows: MARKUP + rows["item_id"], device="phone")
    rows, lines = shown(ncf.read(frame, where="user_id!=user-0", context="device")._repr_html_())
    assert rows[0] == ["user_id", "item_id", "timestamp", "device"]
    assert len(rows) == 6 and rows[1][1].startswith(MARKUP)
    assert lines[0] == "Interactions: 1,673 rows, 239 users, 60 items"
    assert lines[1].startswith("Columns: user = user_id") and lines[2].startswith("Left out: 7 ")
    assert shown(ncf.Interactions.empty()._repr_html_())[0] == []
