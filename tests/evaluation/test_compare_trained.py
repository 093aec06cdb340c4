"""Comparing trained models as they are, and the gate."""

import io
import json
import re
import sys
from pathlib import Path

import pandas as pd
import pytest

import neuralcf as ncf
from tests.helpers import planted

ROWS = planted()
TRAIN, TEST = ROWS[ROWS["timestamp"] < 5], ROWS[ROWS["timestamp"] >= 5]
FIRST_USERS = [f"user-{number}" for number in range(60)]


def compared(test, new, live, **options):
    return ncf.compare(test, {"new": new, "live": live}, trained=True, threads=1, **options)


def table(*pairs):
    return pd.DataFrame([pair.split() for pair in pairs], columns=["user_id", "item_id"])


@pytest.fixture(scope="module")
def live():
    return ncf.ItemKNN().fit(TRAIN)


@pytest.fixture
def files(command, live):
    """`bad.ncf` has the settings of `live.ncf`, and learned from a log with shuffled items."""
    live.save("live.ncf")
    live.save("copy.ncf")
    shuffled = TRAIN["item_id"].sample(frac=1, random_state=0).to_numpy()
    ncf.ItemKNN().fit(TRAIN.assign(item_id=shuffled)).save("bad.ncf")
    TEST.to_csv("test.csv", index=False)


def test_models_of_one_log_get_the_figures_of_evaluate(live):
    popular = ncf.Popularity().fit(TRAIN)
    test = pd.concat([TEST, TRAIN[:9], table("nobody club0-0", "user-0 nothing")])
    for exclude_seen in True, False:
        result = compared(test[["user_id", "item_id"]], popular, live, exclude_seen=exclude_seen)
        for label, model in ("new", popular), ("live", live):
            alone = ncf.evaluate(model, test[["user_id", "item_id"]], exclude_seen=exclude_seen)
            assert result.entries[label].evaluation.per_user.equals(alone.per_user)
    assert (result.best, result.beaten_by("new"), result.beaten_by("live")) == (
        "live",
        ["live"],
        [],
    )


def test_fitted_models_with_the_same_settings_go_by_their_places(live):
    result = ncf.compare(TEST, [ncf.ItemKNN().fit(TRAIN[:50]), live], trained=True)
    assert list(result.entries) == ["ItemKNN 2", "ItemKNN 1"]


def test_lost_users_and_items_are_misses_on_the_same_test(live):
    kept = ~TRAIN["user_id"].isin(FIRST_USERS) & (TRAIN["item_id"] != "club0-0")
    result = compared(TEST, ncf.ItemKNN().fit(TRAIN[kept]), live)
    new, old = (result.entries[label].evaluation for label in ("new", "live"))
    assert new.user_ids.tolist() == old.user_ids.tolist()
    assert new.counts["pairs"] == old.counts["pairs"] == len(TEST)
    assert (new.counts["unknown_users"], old.counts["unknown_users"]) == (60, 0)
    assert not new.per_user.set_index("user_id").loc[FIRST_USERS].to_numpy().any()
    assert result.beaten_by("new") == ["live"]
    assert "Counted as misses for new: 60 unknown users" in repr(result)
    for sample in result.samples:
        club = sample.history[0][:5]
        assert all(top[0][0].startswith(club) for top in sample.lists.values())


@pytest.mark.parametrize("exclude_seen", [True, False])
def test_a_pair_that_one_model_saw_is_no_hit_and_wastes_no_place(exclude_seen):
    # Both models rank a, b, c, d. Only one knows that ann has a and b, so c is first for both.
    crowd = [f"u{user} {item}" for n, item in enumerate("abcd") for user in range(20 - 4 * n)]
    old = ncf.Popularity().fit(table(*crowd, "ann z"))
    new = ncf.Popularity().fit(table(*crowd, "ann z", "ann a", "ann b"))
    result = compared(table("ann a", "ann c"), new, old, k=1, exclude_seen=exclude_seen)
    assert result.values("new").tolist() == result.values("live").tolist() == [1]
    counts = result.to_dict()["tested_on"]
    assert (counts["pairs"], counts["repeats"], counts["leaked_users"]) == (1, 1, 0)


@pytest.mark.parametrize("exclude_seen", [True, False])
def test_a_model_does_not_win_by_test_rows_that_it_has_learned(exclude_seen):
    # Only a learned test row could tell a model which club these users will shop in.
    strangers = [f"stranger-{number}" for number in range(30)]
    train = pd.concat([TRAIN, table(*(f"{user} gift" for user in strangers))])
    learned, rest = (
        table(*(f"{user} club{number % 6}-{item}" for number, user in enumerate(strangers)))
        for item in (0, 1)
    )
    columns = ["user_id", "item_id"]
    old = ncf.ItemKNN().fit(train[columns])
    new = ncf.ItemKNN().fit(pd.concat([train, learned])[columns])
    assert ncf.evaluate(new, rest)["ndcg"] > ncf.evaluate(old, rest)["ndcg"] + 0.1
    result = compared(
        pd.concat([TEST, learned, rest])[columns], new, old, exclude_seen=exclude_seen
    )
    counts = result.to_dict()["tested_on"]
    assert (counts["users"], counts["leaked_users"]) == (240, 30)
    assert result.beaten_by("live") == []
    mostly = compared(pd.concat([TEST[:8], learned, rest])[columns], new, old)
    with pytest.raises(ncf.DataError, match="test rows of most users"):
        mostly.beaten_by("new")
    with pytest.raises(ncf.DataError, match="learned the test rows of every user"):
        compared(pd.concat([learned, rest]), new, old, exclude_seen=exclude_seen)


def test_test_rows_pass_the_filters_of_every_model(command, files, monkeypatch):
    ncf.ItemKNN().fit(ncf.read(TRAIN.assign(quantity=1), where="quantity>0")).save("sales.ncf")
    test = TEST.assign(quantity=[1, -1] * 240)
    for models in ["sales.ncf", "live.ncf"], [Path("live.ncf"), Path("sales.ncf")]:
        assert ncf.compare(test, models, trained=True).to_dict()["tested_on"]["pairs"] == 240
    piped = io.TextIOWrapper(io.BytesIO(test.to_csv(index=False).encode()))
    monkeypatch.setattr(sys, "stdin", piped)
    result = json.loads(command("compare - --trained --model live.ncf,sales.ncf --json").out)
    assert [model["tested_on"]["pairs"] for model in result["models"]] == [240, 240]


def test_files_with_the_same_settings_are_not_trained_afresh(command, files):
    assert "--trained" in command("compare test.csv --model bad.ncf,live.ncf", 2).err
    for models in ["bad.ncf", "live.ncf"], {"a": ncf.load("bad.ncf"), "b": ncf.load("live.ncf")}:
        with pytest.raises(ncf.SettingError, match="the same settings"):
            ncf.compare(ROWS, models)
    # Tuning may keep the defaults, and its file is then compared with them.
    assert "live.ncf" in command("compare test.csv --model live.ncf,itemknn").out


def test_the_exit_status_is_the_gates_verdict(command, files, monkeypatch):
    monkeypatch.setattr(ncf.ItemKNN, "fit", lambda *_, **__: pytest.fail("a model was trained"))
    line = "compare test.csv --trained --model bad.ncf,live.ncf"
    assert "Gate" not in command(line).out
    assert "Gate passed" in command(f"{line} --gate live.ncf").out
    assert "Gate failed: bad.ncf is worse than live.ncf" in command(f"{line} --gate bad.ncf", 1).out
    result = json.loads(command(f"{line} --gate bad.ncf --json -o failed.html", 1).out)
    assert result["gate"] == {"model": "bad.ncf", "passed": False, "beaten_by": ["live.ncf"]}
    report = Path("failed.html").read_text("utf-8")
    assert "Sample 1" in report and not re.search(r"user-\d", report)
    least_loss = -result["models"][1]["difference_high"]
    command(f"{line} --gate bad.ncf --tolerance {least_loss - 0.001}", 1)
    command(f"{line} --gate bad.ncf --tolerance {least_loss + 0.001}")
    command("compare test.csv --trained --model copy.ncf,live.ncf --gate copy.ncf")


def test_a_test_that_cannot_show_a_loss_passes_no_model(command, files, monkeypatch):
    line = "--trained --model bad.ncf,live.ncf --gate bad.ncf"
    TEST[:2].to_csv("one.csv", index=False)
    TEST.assign(item_id="new-" + TEST["item_id"]).to_csv("renamed.csv", index=False)
    assert "one test user" in command(f"compare one.csv {line}", 2).err
    assert "no model found any" in command(f"compare renamed.csv {line}", 2).err
    monkeypatch.setattr("neuralcf.models.ease.MAX_ITEMS", 10)
    said = command("compare test.csv --model ease,itemknn,popularity --gate itemknn", 2).err
    assert "since EASE failed" in said


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model live.ncf,ease", "EASE is not trained"),
        ("", "takes model files"),
        ("--model live.ncf --test test.csv", "the first argument gives the test rows"),
        ("--model live.ncf --at 5", "the first argument gives the test rows"),
        ("--model live.ncf --negatives 9", "whole catalogue"),
        ("--model live.ncf --neighbours 9", "nothing is trained"),
        ("--model live.ncf --item-features test.csv", "nothing is trained"),
        ("--model live.ncf --gate live.ncf", "needs another model"),
        ("--model live.ncf,bad.ncf --gate new.ncf", "gate must be one of"),
        ("--model live.ncf,bad.ncf --tolerance 0.1", "needs --gate"),
        ("--model live.ncf,bad.ncf --gate bad.ncf --tolerance -1", "0 or more"),
        ("--model live.ncf,bad.ncf -o bad.ncf", "also an input"),
    ],
)
def test_mistakes_are_refused(command, files, options, message):
    assert message in command(f"compare test.csv --trained {options}", 2).err
