"""The autograd trainer against the definition, alone and in a group of two processes."""

import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from neuralcf.engines.network import OPTIMIZERS, Recipe
from neuralcf.engines.process_group import SINGLE_PROCESS
from neuralcf.engines.torch import trainer as trainer_module
from neuralcf.engines.torch.folded import Folded
from neuralcf.engines.torch.sampling import Samples
from neuralcf.engines.torch.trainer import AutogradTrainer
from neuralcf.engines.torchrun import process_group

from ...helpers import NETWORKS, random_weights
from ..cpu.network.test_step import ITEMS, USERS, batches, make_round, train_in_torch

BASE = Recipe(
    batch_size=8, learning_rate=0.05, user_l2=(0.1, 0.2), item_l2=(0.3, 0.4), hidden_l2=(0.5,)
)
CASES = {
    **{name: (name, replace(BASE, optimizer="sgd")) for name in ("mf", "gmf", "mlp", "shared")},
    **{rule: ("odd widths", replace(BASE, optimizer=rule)) for rule in OPTIMIZERS},
    "bpr": ("odd widths", replace(BASE, loss="bpr", optimizer="sgd")),
    "dense": ("odd widths", replace(BASE, dense_updates=True)),
}


def set_up(case):
    (name, recipe), random = CASES[case], np.random.default_rng(0)
    plan = make_round(29, 4 if recipe.loss == "bpr" else 8, 1, random)
    return NETWORKS[name], recipe, random_weights(NETWORKS[name], USERS, ITEMS, random), plan


def trained(case, group):
    network, recipe, weights, plan = set_up(case)
    trainer = AutogradTrainer(Folded(network, (USERS, ITEMS), {}, 0, 0), recipe, None, 1, group)
    trainer.load(weights)
    for step, batch in enumerate(batches(plan)):
        ranks = batch["user"] % group.size * (step != 1)  # Once, a rank has no row at all.
        own = batch[ranks == group.rank]
        trainer.find_gradients(
            Samples(*(torch.tensor(own[name].copy()) for name in own.dtype.names))
        )
        trainer.optimizer.step()
    return trainer.weights()


def assert_as_defined(case, found):
    expected = train_in_torch(*set_up(case))[1]
    assert found.keys() == expected.keys()
    for name, array in found.items():
        np.testing.assert_allclose(array, expected[name], atol=2e-4, err_msg=f"{case}: {name}")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_steps_are_those_of_the_definition(case, as_on_a_gpu, monkeypatch):
    if as_on_a_gpu:
        monkeypatch.setattr("neuralcf.engines.torch.optimizers.SparseUpdates", lambda *_: None)
    monkeypatch.setattr(trainer_module, "_DENSE_ROWS_PER_BATCH_ROW", 0)
    assert_as_defined(case, trained(case, SINGLE_PROCESS))


def torchrun(*arguments, **how):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    return subprocess.Popen([*command, "-m", *map(str, arguments)], text=True, **how)


def test_two_processes_take_the_steps_of_one(tmp_path):
    assert torchrun(__name__, tmp_path, cwd=Path(__file__).parents[3]).wait() == 0
    for rank in "01":
        for case, weights in pickle.loads((tmp_path / rank).read_bytes()).items():
            assert_as_defined(case, weights)


if __name__ == "__main__":
    with process_group(True, None) as group:
        results = {case: trained(case, group) for case in CASES}
        Path(sys.argv[1], str(group.rank)).write_bytes(pickle.dumps(results))
