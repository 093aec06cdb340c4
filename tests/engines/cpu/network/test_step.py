"""The fused step against autograd and PyTorch's own optimisers."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from neuralcf.engines.cpu.network.tower import MASK_OFFSETS
from neuralcf.engines.cpu.network.trainer import NetworkTrainer
from neuralcf.engines.cpu.network.workers import Round
from neuralcf.engines.cpu.sampling import SAMPLE
from neuralcf.engines.network import EPSILON, RMSPROP_DECAY, Network, Recipe
from neuralcf.engines.torch.networks import NCF
from neuralcf.engines.torch.objective import pairwise_losses, penalty, pointwise_losses

from ....helpers import NETWORKS, random_weights, splitmix_below

USERS, ITEMS = 12, 30
NEUMF = NETWORKS["odd widths"]


def make_round(count, batch, workers, random):
    """Few users and items, so that every batch repeats rows. Workers are unequal."""
    worker = np.sort(random.integers(workers, size=count))
    samples = np.zeros(count, SAMPLE)
    samples["user"] = worker * (USERS // workers) + random.integers(USERS // workers, size=count)
    for column in "item", "negative":
        samples[column] = random.integers(ITEMS // workers, size=count) * workers + worker
    samples["weight"] = random.choice([-1, -1, 1, 2.5], count)
    sizes = np.bincount(worker, minlength=workers)
    bounds = np.arange(workers + 1) * (USERS // workers)
    groups = (np.arange(ITEMS) % workers).astype(np.uint8)
    return Round(samples, np.cumsum(sizes) - sizes, sizes, batch, bounds, groups, 0, 0, 77)


def batches(plan):
    count = plan.sizes.sum()
    for first in range(0, count, plan.batch):
        end = min(first + plan.batch, count)
        shares = zip(plan.starts, plan.sizes, strict=True)
        yield np.concatenate(
            [plan.samples[at + first * n // count : at + end * n // count] for at, n in shares]
        )


def torch_optimizer(recipe, parameters):
    rate = recipe.learning_rate
    return {
        "adam": lambda: torch.optim.Adam(parameters, rate, eps=EPSILON),
        "adagrad": lambda: torch.optim.Adagrad(parameters, rate, eps=EPSILON),
        "rmsprop": lambda: torch.optim.RMSprop(parameters, rate, RMSPROP_DECAY, EPSILON),
        "sgd": lambda: torch.optim.SGD(parameters, rate),
    }[recipe.optimizer]()


def sparse_step(model, optimizer, batch_rows):
    """PyTorch's step, with the rows outside the batch and their moments then put back."""
    kept = []
    for name, weight in model.weights.items():
        if (side := name.split("_")[0]) in batch_rows:
            idle = ~torch.isin(torch.arange(len(weight)), batch_rows[side])
            moments = [one for key, one in optimizer.state[weight].items() if key != "step"]
            kept += [(tensor.data, idle, tensor.data[idle]) for tensor in (weight, *moments)]
    optimizer.step()
    for tensor, idle, before in kept:
        tensor[idle] = before


def train_in_torch(network, recipe, weights, plan, masks=()):
    model = NCF(network, weights).double()
    optimizer, summed = torch_optimizer(recipe, list(model.parameters())), 0
    for batch in batches(plan):
        users, items, negatives, signed = (
            torch.tensor(batch[name].copy()) for name in SAMPLE.names
        )
        if recipe.loss == "bpr":
            users, items = users.repeat(2), torch.cat([items, negatives])
            losses = pairwise_losses(recipe, *model(users, items).chunk(2))
        else:
            losses = pointwise_losses(recipe, model(users, items, masks), (signed > 0).double())
        loss = (losses * signed.abs()).sum() / plan.batch
        summed += loss.item()
        optimizer.zero_grad()
        (loss + penalty(model, recipe, users, items, plan.batch)).backward()
        batch_rows = {} if recipe.dense_updates else {"user": users, "item": items}
        sparse_step(model, optimizer, batch_rows)
    return summed, {name: weight.detach().numpy() for name, weight in model.weights.items()}


def assert_same_training(network, recipe, count, workers=1, masks_of=lambda *_: (), scale=1):
    random = np.random.default_rng(5)
    start = random_weights(network, USERS, ITEMS, random)
    start["output_bias"] *= scale
    trainer = NetworkTrainer(network, recipe, USERS, ITEMS, workers, random)
    trainer.load(start)
    plan = make_round(count, trainer.batch, workers, random)
    loss = trainer.train(plan, lambda _: None)
    expected_loss, expected = train_in_torch(network, recipe, start, plan, masks_of(trainer, plan))
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    assert trainer.weights().keys() == expected.keys()
    for name, weight in trainer.weights().items():
        moved, should_move = weight - start[name], expected[name] - start[name]
        tolerance = 1e-3 * np.abs(should_move).max() + 2e-6
        np.testing.assert_allclose(moved, should_move, atol=tolerance, err_msg=name)


ONE_STEP = Recipe(optimizer="sgd", learning_rate=1.0, batch_size=400)
"""After one such step each weight has moved by exactly its gradient."""


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("loss", ["log", "squared", "bpr"])
@pytest.mark.parametrize("output", ["logistic", "probit"])
def test_gradients(name, loss, output):
    assert_same_training(NETWORKS[name], replace(ONE_STEP, loss=loss, output=output), 191)


def test_gradients_of_the_plain_squared_error():
    assert_same_training(NETWORKS["mf"], replace(ONE_STEP, loss="squared", output="identity"), 99)


@pytest.mark.parametrize("output", ["logistic", "probit"])
def test_gradients_far_out_in_the_tails(output):
    assert_same_training(NEUMF, replace(ONE_STEP, output=output), 50, scale=400)


@pytest.mark.parametrize("optimizer", ["adam", "adagrad", "rmsprop", "sgd"])
@pytest.mark.parametrize("dense_updates", [False, True])
@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("name", ["odd widths", "mf"])
def test_steps_with_l2_and_a_short_last_batch(optimizer, dense_updates, workers, name):
    recipe = Recipe(
        optimizer=optimizer,
        learning_rate=0.01,
        batch_size=16,
        user_l2=(0.01, 0.02),
        item_l2=(0.03, 0.04),
        hidden_l2=(0.05, 0.06, 0.07),
        dense_updates=dense_updates,
    )
    assert_same_training(NETWORKS[name], recipe, 16 * 6 + 2, workers)


@pytest.mark.parametrize("loss", ["log", "bpr"])
def test_workers_take_the_step_of_the_whole_batch(loss):
    assert_same_training(NEUMF, replace(ONE_STEP, loss=loss, learning_rate=0.1), 1001, workers=2)


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid"])
def test_gradients_with_dropout(activation):
    def masks_of(trainer, plan):
        layout = trainer.tower_layout
        offsets = np.array([splitmix_below(plan.key, row, MASK_OFFSETS) for row in range(100)])
        return [
            torch.tensor(layout.tower.masks[offsets[:, None] + at + np.flatnonzero(used)])
            for at, used in zip(layout.tower.layers["inputs_at"], layout.used, strict=False)
        ]

    network, recipe = replace(NEUMF, activation=activation), replace(ONE_STEP, dropout=0.3)
    assert_same_training(network, recipe, 100, masks_of=masks_of)


def test_dropout_keeps_the_mean():
    random = np.random.default_rng(0)
    masks = NetworkTrainer(NEUMF, Recipe(dropout=0.3), 1, 1, 1, random).learner.tower.masks
    assert (masks == 0).mean() == pytest.approx(0.3, abs=0.02)
    assert masks.mean() == pytest.approx(1, abs=0.03)


def test_one_step_by_hand():
    """Score 0.5 * 2 = 1, so the log loss of a positive is 0.3133 and its gradient -0.2689."""
    network, random = Network(factors=1, plain_sum=True), np.random.default_rng(0)
    trainer = NetworkTrainer(network, replace(ONE_STEP, batch_size=1), USERS, ITEMS, 1, random)
    trainer.load({"user_factors": 0.5, "item_factors": 2.0, "output_bias": 0.0})
    plan = make_round(1, 1, 1, random)
    plan.samples[0] = 0, 0, 0, 1
    assert trainer.train(plan, lambda _: None) == pytest.approx(0.313262, abs=1e-6)
    assert trainer.weights()["user_factors"][:2, 0] == pytest.approx([0.5 + 2 * 0.268941, 0.5])
    assert trainer.weights()["item_factors"][:2, 0] == pytest.approx([2 + 0.5 * 0.268941, 2])


def test_training_leaves_denormals_alone():
    assert_same_training(NEUMF, ONE_STEP, 10)
    assert np.float32(1e-38) / np.float32(4) > 0
