"""What is written is as private as its sources, and a stopped program leaves nothing behind."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from safetensors.numpy import load_file

import neuralcf as ncf
from neuralcf import files
from neuralcf.persistence import archive
from tests.helpers import planted

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root may give files away")


def mode(path):
    return Path(path).stat().st_mode & 0o777


@pytest.fixture
def shop(command):
    """A private log and its model, and a public day of new rows."""
    before = os.umask(0o022)
    planted().to_csv("orders.csv", index=False)
    planted().head(3).assign(user_id="zed").to_csv("day.csv", index=False)
    Path("orders.csv").chmod(0o600)
    command("train orders.csv -o m.ncf --model ease")
    yield
    os.umask(before)


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("train day.csv orders.csv -o n.ncf --model ease", "n.ncf"),
        ("train day.csv --names orders.csv --name-column 1 -o n.ncf --model ease", "n.ncf"),
        ("update m.ncf day.csv", "m.ncf"),
        ("update m.ncf day.csv -o n.ncf", "n.ncf"),
        ("index m.ncf --drop -o n.ncf", "n.ncf"),
        ("tune orders.csv --model ease --trials 1 -o n.ncf", "n.ncf"),
        ("split orders.csv", "test.csv"),
        ("recommend m.ncf --all -o a.parquet", "a.parquet"),
        ("recommend m.ncf --all -o a.sqlite --table recs", "a.sqlite"),
        ("embeddings m.ncf --users -o a.csv", "a.csv"),
        ("compare orders.csv --model ease", "report.html"),
    ],
)
def test_an_output_is_no_more_readable_than_its_inputs(shop, command, line, output):
    command(line)
    assert mode(output) == 0o600


def test_python_keeps_a_model_private_and_a_public_log_stays_public(shop):
    model = ncf.EASE().fit("day.csv")
    model.save("n.ncf")
    assert mode("n.ncf") == 0o644
    model.partial_fit("orders.csv").save("n.ncf")
    ncf.load("m.ncf").save("copy.ncf")
    assert mode("n.ncf") == mode("copy.ncf") == 0o600


def test_checkpoints_and_features_count_too(shop, monkeypatch):
    monkeypatch.setattr("neuralcf.training.checkpoints._LEAST_SECONDS", 0)
    ncf.GMF(epochs=1).fit("orders.csv", checkpoints="saved")
    assert {mode(path) for path in Path("saved").iterdir()} == {0o600}
    pd.DataFrame({"user_id": ["user-0", "user-1"], "age": [20, 30]}).to_csv("ages.csv", index=False)
    Path("ages.csv").chmod(0o600)
    ncf.GMF(epochs=0).fit(planted(), user_features="ages.csv").save("n.ncf")
    assert mode("n.ncf") == 0o600


@as_root
def test_a_replaced_file_keeps_its_owner_and_a_group_keeps_its_access(shop, command):
    os.chown("m.ncf", 1234, 5678)
    Path("m.ncf").chmod(0o640)
    command("update m.ncf day.csv")
    command("recommend m.ncf --all -o a.csv")
    facts = Path("m.ncf").stat()
    assert (facts.st_uid, facts.st_gid, mode("m.ncf")) == (1234, 5678, 0o640)
    assert (Path("a.csv").stat().st_gid, mode("a.csv")) == (5678, 0o640)
    os.chown("a.csv", -1, 999)
    command("recommend m.ncf --all -o a.csv")
    assert mode("a.csv") == 0o600


def test_a_loaded_model_does_not_depend_on_its_file(tmp_path):
    ncf.IALS(epochs=1).fit(planted()).save(path := tmp_path / "m.ncf")
    model = ncf.load(path)
    expected = {name: array.copy() for name, array in model.weights_.items()}
    path.write_bytes(b"")
    assert all((model.weights_[name] == expected[name]).all() for name in expected)
    assert str(path) not in Path("/proc/self/maps").read_text() if sys.platform == "linux" else True


def test_safetensors_reads_our_files(tmp_path):
    ncf.History(epochs=1).fit(planted()).save(path := tmp_path / "m.ncf")
    ours, theirs = archive.read(path)[1], load_file(path)
    assert ours.keys() == theirs.keys()
    assert all(ours[name].dtype == theirs[name].dtype for name in ours)
    assert all((ours[name] == theirs[name]).all() for name in ours)


def test_the_ids_that_a_model_gives_are_copies():
    model = ncf.Popularity().fit(planted())
    expected = model.recommend()
    model.user_ids_[:] = model.item_ids_[:] = "x"
    assert model.recommend().equals(expected)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files without a name")
def test_a_kill_during_a_save_leaves_the_old_file_and_no_draft(tmp_path):
    (path := tmp_path / "m.ncf").write_bytes(b"old")
    program = """
import os, sys, numpy
from neuralcf.persistence import archive
os.fsync = lambda _: os.kill(os.getpid(), 9)
archive.write(sys.argv[1], {}, {"a": numpy.ones(1000)})
"""
    assert subprocess.run([sys.executable, "-c", program, path]).returncode == -9
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_elsewhere_a_later_save_removes_an_abandoned_draft(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    with files.replacing(path := tmp_path / "m.ncf") as draft:
        abandoned = shutil.copy(draft, str(draft).replace(".neuralcf", "0.neuralcf"))
    os.utime(abandoned, (0, 0))
    with files.replacing(path) as draft:
        draft.write_text("new")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "new")


def test_sigterm_stops_the_command_as_ctrl_c_does(tmp_path):
    line = [sys.executable, "-m", "neuralcf", "inspect", "-"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(line, stdin=subprocess.PIPE, env=environment) as process:
        process.stdin.write(b"user,item\n" + b"1,2\n" * 1_000_000)  # Returns once most is read.
        time.sleep(0.1)
        assert not list(tmp_path.iterdir())
        process.send_signal(signal.SIGTERM)
        assert process.wait(20) == 130


def test_a_write_protected_file_is_replaced_and_stays_protected(tmp_path):
    path = tmp_path / "a.csv"
    path.touch(0o400)
    with files.replacing(path) as draft:
        assert mode(draft) == 0o600  # Root could write it whatever its mode.
        draft.write_text("new")
    assert (path.read_text(), mode(path)) == ("new", 0o400)


@as_root
def test_a_new_database_may_be_read_by_the_group_of_its_source(shop):
    os.chown("orders.csv", -1, 4321)
    Path("orders.csv").chmod(0o640)
    ncf.write(ncf.read("orders.csv"), "a.sqlite", table="rows")
    assert (mode("a.sqlite"), Path("a.sqlite").stat().st_gid) == (0o640, 4321)
