"""The manual's model of one's own, written to files as the manual says, and run from there."""

import re
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
import pytest

import neuralcf as ncf
from tests.helpers import planted

PAGE = (Path(__file__).parents[2] / "docs" / "own-model.md").read_text()
MODEL, USE, TEST = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def together(command, tmp_path, monkeypatch):
    """The manual's class, imported from a file in the current folder."""
    Path("together.py").write_text(MODEL)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("together").Together
    del sys.modules["together"]


def test_it_trains_saves_loads_and_joins_fusion(together, capsys):
    planted().to_csv("orders.csv", index=False)
    names = {}
    exec(USE, names)
    assert repr(names["model"]) == "<Together(damping=0.7), trained: 240 users, 60 items>"
    assert capsys.readouterr().out.count("[720 rows") == 2
    assert "damping: How much" in together.__doc__


def test_it_passes_the_contract_suite(together):
    Path("test_together.py").write_text(TEST)
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_its_file_asks_for_the_class(together, command):
    together().fit(planted()).save("m.ncf")
    with pytest.raises(ncf.ModelFileError, match=r"classes=\[Together\]"):
        ncf.load("m.ncf")
    assert "open it in Python" in command("recommend m.ncf --all", status=2).err


def test_it_is_compared_like_any_other(together):
    comparison = ncf.compare(planted(), [together(), "popularity"])
    assert "Together" in repr(comparison)


class Fixed(ncf.Algorithm):
    """Learns whatever the test has put in its model's class, and scores nothing."""

    uses_time = True

    def fit(self, events, run):
        return self.settings.learn(events)

    def scorer(self, weights, data):
        return ncf.FunctionScorer(data, lambda some: np.zeros((len(some), data.n_items)))


class Plain(ncf.Model):
    def learn(self, events):
        return ncf.FitResult({"zeros": np.zeros(1)})

    def _algorithm(self):
        return Fixed(self)


@pytest.mark.parametrize("unit", [None, "D"])
@pytest.mark.parametrize("in_fusion", [False, True])
def test_an_update_gives_it_the_times_that_a_fit_would(unit, in_fusion, tmp_path):
    given = []

    class Timed(Plain):
        def learn(self, events):
            given.append(events.to_pandas().sort_values(["user_id", "item_id"], ignore_index=True))
            return super().learn(events)

    rows = planted().assign(timestamp=lambda rows: rows["timestamp"] * 1000 + 77)
    if unit:
        rows["timestamp"] = pd.to_datetime(rows["timestamp"], unit=unit)
    is_old = rows["timestamp"] < rows["timestamp"].max()
    model = ncf.Fusion(parts=[Timed()]) if in_fusion else Timed()
    model.fit(rows[is_old]).save(tmp_path / "m.ncf")
    ncf.load(tmp_path / "m.ncf", classes=[Timed]).partial_fit(rows[~is_old])
    Timed().fit(rows)
    pd.testing.assert_frame_equal(given[-2], given[-1])


@pytest.mark.parametrize(
    "result",
    [
        lambda: ncf.FitResult({"odd": np.array(["a"])}),
        lambda: ncf.FitResult({"odd": np.zeros(1, "M8[s]")}),
        lambda: ncf.FitResult({"odd": np.float32(1)}),
        lambda: ncf.FitResult({"odd": [1.0]}),
        lambda: ncf.FitResult({}, chosen={"odd": np.float32(1)}),
    ],
)
def test_what_no_file_could_hold_is_named_at_once(result):
    with pytest.raises(ncf.TrainingError, match="'odd'"):
        result()


def test_weights_that_load_would_refuse_fail_the_fit(monkeypatch):
    monkeypatch.setattr(Fixed, "shapes", lambda self, data: {"zeros": (1,)})
    with pytest.raises(ncf.TrainingError, match=r"zeros is float64 \(1,\), and not float32"):
        Plain().fit(planted())


def test_settings_of_every_form_are_checked_saved_and_tuned(tmp_path):
    class Varied(Plain):
        decay: Annotated[float, ncf.Setting("Required.", search=lambda usual: [usual, usual / 2])]
        norm: Literal["L1", "L2"] = "L1"
        depth: Annotated[Literal[1, 2] | None, ncf.Setting("How deep.")] = None
        lags: tuple[int, ...] = (1, 2)

    for wrong in {"norm": "l3"}, {"depth": 3}:
        with pytest.raises(ncf.SettingError, match="must be one of"):
            Varied(decay=1, **wrong)
    model = ncf.tune(planted(), Varied, fixed={"decay": 0.5, "depth": 2}, trials=2).model
    model.save(tmp_path / "m.ncf")
    assert ncf.load(tmp_path / "m.ncf", classes=[Varied]).get_params() == model.get_params()
    assert repr(Varied(decay=0.5)) == "Varied(decay=0.5)"


@pytest.mark.parametrize("name", ["fit", "seen", "_state", "weights_"])
def test_a_setting_cannot_take_the_name_of_anything_else(name):
    with pytest.raises(TypeError, match="rename it"):
        type("Clash", (Plain,), {"__annotations__": {name: int}, name: 1})


def test_a_constructor_of_its_own_is_refused():
    with pytest.raises(TypeError, match="as fields"):
        type("Own", (Plain,), {"__init__": lambda self: None})


def test_it_may_share_a_name_with_a_model_of_the_package(tmp_path):
    class EASE(Plain):
        pass

    fusion = ncf.Fusion(parts=[ncf.EASE(), EASE()]).fit(planted())
    fusion.save(tmp_path / "m.ncf")
    assert ncf.load(tmp_path / "m.ncf", classes=[EASE]).recommend().equals(fusion.recommend())
    with pytest.raises(ncf.ModelFileError, match=r"classes=\[EASE\]"):
        ncf.load(tmp_path / "m.ncf")
