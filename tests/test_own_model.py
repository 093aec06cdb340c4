"""The manual's model of one's own, written to files as the manual says, and run from there."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import neuralcf as ncf

from .helpers import planted

PAGE = (Path(__file__).parents[1] / "docs" / "own-model.md").read_text()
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
