import json
import logging
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import neuralcf as ncf
from neuralcf.evaluation.tuning.journal import Journal, Trial
from neuralcf.evaluation.tuning.proposals import propose
from neuralcf.evaluation.tuning.spaces import changed, space_of
from neuralcf.models.item_knn import ItemKNNAlgorithm
from neuralcf.models.registry import MODELS
from neuralcf.training.search import Range
from tests.helpers import planted

optuna = pytest.importorskip("optuna")


@pytest.fixture(scope="module")
def events():
    return ncf.read(planted(users=90))


@pytest.fixture
def orders(command):
    planted(users=90).to_csv("orders.csv", index=False)


def tried(tuning):
    return [(trial.state, trial.validation, trial.settings) for trial in tuning.trials]


@pytest.mark.parametrize("name", MODELS)
def test_every_model_can_be_tuned(events, name):
    brief = {"epochs": 2} if "epochs" in MODELS[name]().get_params() else {}
    tuning = ncf.tune(events, name, trials=2, fixed=brief, threads=1)
    assert [trial.state for trial in tuning.trials] == ["complete"] * (1 + (name != "popularity"))
    assert tuning.trials[0].settings == {}
    assert tuning.best.validation == tuning.to_pandas()["validation"].max()
    assert len(tuning.model.seen("user-0")) == 7


def test_trials_never_see_the_validation_rows_and_the_last_fit_sees_all(events):
    class Watched(ncf.ItemKNN):
        def fit(self, data, extra, **options):
            fits.append((len(data), extra, self.get_params()))
            return super().fit(data, **options)

    fits = []
    tuning = ncf.tune(events, Watched(neighbours=1), trials=4, k=2, extra="passed on", threads=1)
    assert [fit[:2] for fit in fits] == [(540, "passed on")] * 4 + [(630, "passed on")]
    assert {fit[2]["neighbours"] for fit in fits} == {1}
    assert fits[-1][2] == fits[tuning.best.number - 1][2]
    rest, newest = ncf.leave_one_out(events)
    assert tuning.trials[0].validation == ncf.evaluate(
        ncf.ItemKNN(neighbours=1).fit(rest), newest, k=2
    ).get("ndcg")


def test_a_small_space_is_tried_once_and_a_tie_keeps_the_defaults(events, monkeypatch):
    monkeypatch.setattr("neuralcf.evaluation.result.Evaluation.__getitem__", lambda *_: 0.5)
    tuning = ncf.tune(events, "itemknn", fixed={"neighbours": 200, "shrink": 0}, threads=1)
    assert sorted(t.settings["weighting"] for t in tuning.trials[1:]) == ["bm25", "none", "walk"]
    assert tuning.best.number == 1


def test_spaces_follow_what_the_model_settled_on_and_accepts():
    ease = space_of(ncf.EASE(), ncf.EASE(l2=500).get_params(), ["dropout"])
    assert ease == {"l2": Range(50, 5000, log=True), "user_damping": Range(0, 1)}
    assert space_of(ncf.History(), ncf.History().get_params(), [])["factors"][0] == 16
    fusion = ncf.Fusion(parts={"ease": {"l2": 9}, "itemknn": {}})
    settled = {"parts": {"ease": ncf.EASE().get_params(), "itemknn": ncf.ItemKNN().get_params()}}
    assert {"ease.l2", "ease.dropout"} & set(space_of(fusion, settled, [])) == {"ease.dropout"}
    moved = changed(fusion, settled, {"ease.dropout": 0.1, "itemknn.shrink": 3})
    assert moved.parts == {"ease": {"l2": 9, "dropout": 0.1}, "itemknn": {"shrink": 3}}
    assert fusion.parts["ease"] == {"l2": 9}


def test_a_trial_under_the_median_is_pruned_after_its_first_epochs():
    journal = Journal(None, False, {})
    for number, ndcg in enumerate([0.2, 0.4, 0.6], 1):
        journal.add(Trial(number, "complete", ndcg, 1, {}, curve=[ndcg] * 5))
    for ndcg, verdicts in (0.39, [False, False, True]), (0.41, [False] * 3):
        proposal = propose({"dropout": Range(0, 1)}, journal, 0)
        assert [proposal.should_prune(ndcg) for _ in range(3)] == verdicts


def test_a_pruned_trial_stops_training(events):
    tuning = ncf.tune(events, ncf.GMF(epochs=8, patience=8), trials=12, threads=1)
    pruned = [trial for trial in tuning.trials if trial.state == "pruned"]
    assert pruned and min(len(trial.curve) for trial in pruned) < 8
    assert {trial.validation for trial in pruned} == {None}


def test_a_failing_trial_is_recorded_but_failing_defaults_are_an_error(events):
    class FragileAlgorithm(ItemKNNAlgorithm):
        def fit(self, events, run):
            if self.settings.neighbours != 200:
                raise ncf.TrainingError("it broke")
            return super().fit(events, run)

    class Fragile(ncf.ItemKNN):
        def _algorithm(self):
            return FragileAlgorithm(self)

    tuning = ncf.tune(events, Fragile, trials=9, threads=1)
    assert "it broke" in {trial.error for trial in tuning.trials}
    assert tuning.model.neighbours == 200
    with pytest.raises(ncf.TrainingError):
        ncf.tune(events, Fragile(neighbours=3), trials=3)


def test_the_budget_ends_a_trial_between_epochs(events, monkeypatch):
    epochs = []
    for module in "tuner", "trials":  # An epoch takes a minute.
        clock = SimpleNamespace(monotonic=lambda: 60 * len(epochs))
        monkeypatch.setattr(f"neuralcf.evaluation.tuning.{module}.time", clock)

    def search(budget):
        epochs.clear()
        model = ncf.GMF(epochs=4, patience=None)
        return ncf.tune(events, model, budget=budget, on_epoch=lambda *_: epochs.append(1))

    assert (len(search("10m").trials), len(epochs)) == (2, 10 + 4)
    with pytest.warns(ncf.NeuralCFWarning, match="before the first trial"):
        assert search(90).to_dict()["validation"] is None
    assert len(epochs) == 2 + 4


def test_a_resumed_search_equals_an_unbroken_one(events, tmp_path):
    def search(trials, **options):
        return ncf.tune(events, ncf.MLP(epochs=4), trials=trials, threads=1, **options)

    search(4, journal=tmp_path / "trials.json")
    resumed, unbroken = search(10, journal=tmp_path / "trials.json", resume=True), search(10)
    assert tried(resumed) == tried(unbroken)
    assert repr(resumed.model) == repr(unbroken.model)


def test_ctrl_c_loses_no_finished_trial(command, orders, monkeypatch):
    def fit(*arguments):
        fits.append(1)
        if len(fits) == 4:
            raise KeyboardInterrupt
        return real(*arguments)

    fits = []
    real = ItemKNNAlgorithm.fit
    line = "tune orders.csv -o m.ncf --model itemknn --shrink 0"
    monkeypatch.setattr(ItemKNNAlgorithm, "fit", fit)
    assert "--resume" in command(line, status=130).err
    assert not Path("m.ncf").exists()
    result = json.loads(command(f"{line} --resume --budget 0 --json").out)
    assert len(result["trials"]) == 3 and "shrink" not in result["trials"][1]["settings"]
    assert ncf.load("m.ncf").get_params() == result["settings"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "holds an earlier search"),
        ("--resume --where timestamp>0", "in its rows"),
        ("--resume --model ease", "in its model"),
        ("--resume --shrink 0", "in its fixed settings"),
        ("--resume --seed 1", "in its seed"),
        ("--resume -k 5", "in its metric"),
        ("--budget soon", "such as 90s"),
        ("--factors 8", "has no setting"),
        ("-o orders.csv", "also an input"),
    ],
)
def test_mistakes_are_refused_and_leave_the_journal(command, orders, options, message):
    line, journal = "tune orders.csv -o m.ncf --model itemknn --trials 1", Path("m.ncf.trials.json")
    assert "Saved ItemKNN() to m.ncf" in command(line).out
    before = journal.read_text()
    assert message in command(f"{line} {options}", status=2).err
    assert journal.read_text() == before


def test_a_damaged_journal_and_a_missing_extra_are_named(command, orders, monkeypatch):
    Path("m.ncf.trials.json").write_text("[]")
    assert "damaged" in command("tune orders.csv -o m.ncf --resume", status=2).err
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert "'tune' extra" in command("tune orders.csv -o n.ncf", status=2).err


def test_optuna_is_loaded_late_and_its_logging_is_left_alone(events, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("optuna"), "propagate", True)
    ncf.tune(events, "itemknn", trials=2)
    assert optuna.logging.get_verbosity() == logging.INFO
    assert not [record for record in caplog.records if record.name.startswith("optuna")]
    program = "import sys, neuralcf; neuralcf.tune; assert 'optuna' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
