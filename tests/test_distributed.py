"""The command under torchrun, as two processes on loopback."""

import os
import signal
import time
from pathlib import Path
from subprocess import PIPE

import pandas as pd
import pytest

import neuralcf as ncf

from .engine.test_autograd import torchrun
from .helpers import planted, share_in_own_club

pytestmark = pytest.mark.skipif(not Path("/proc").exists(), reason="finds the workers in /proc")
TRAIN = "neuralcf train a.csv b.csv -o m.ncf --model neumf --epochs 24 --patience none"


def finished(line):
    process = torchrun(*line.split(), stdout=PIPE, stderr=PIPE)
    printed = process.communicate()
    assert process.returncode == 0, printed[1]
    return printed


def kill_at_the_first_checkpoint(line):
    with torchrun(*line.split(), stderr=PIPE) as process:
        while not list(Path("m.ncf.checkpoints").glob("*.ncf-checkpoint")):
            assert process.poll() is None
            time.sleep(0.01)
        for children in Path(f"/proc/{process.pid}/task").glob("*/children"):
            for worker in children.read_text().split():
                os.kill(int(worker), signal.SIGKILL)
        process.communicate()


def test_training_resuming_and_recommending(command):
    rows = planted().sample(frac=1, random_state=0)
    rows.iloc[:300].to_csv("a.csv", index=False), rows.iloc[300:].to_csv("b.csv", index=False)
    out, err = finished(TRAIN)
    assert (out.count("Saved"), err.count("each of 2 processes"), err.count("epoch 1 ")) == (
        1,
        1,
        1,
    )
    model, unbroken = ncf.load("m.ncf"), Path("m.ncf").read_bytes()
    assert share_in_own_club(model.recommend(k=3)) > 0.9
    assert len(model.recommend(k=60)) == 240 * (60 - 7)

    Path("m.ncf").unlink()
    kill_at_the_first_checkpoint(TRAIN)
    assert not Path("m.ncf").exists()
    assert "resuming after epoch" in finished(f"{TRAIN} --resume")[1]
    assert Path("m.ncf").read_bytes() == unbroken

    finished("neuralcf recommend m.ncf --all -o lists.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("lists.parquet"), model.recommend())


def test_one_file_with_validation(command):
    planted().to_csv("orders.csv", index=False)
    assert "validation" in finished("neuralcf train orders.csv -o m.ncf --model fm --epochs 8")[1]
    model = ncf.load("m.ncf")
    assert share_in_own_club(model.recommend(k=3)) > 0.9
    assert len(model.known_.seen.codes) == 240 * 7


def test_other_models_are_refused():
    with pytest.raises(ncf.SettingError, match="one process"):
        ncf.Fusion().fit(planted(), distributed=True)
