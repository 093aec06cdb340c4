"""EASE, iALS and History on the device against the CPU engine."""

from itertools import pairwise

import numpy as np
import pytest

import neuralcf as ncf
from neuralcf.arrays import CSR
from neuralcf.engines.cpu.als.trainer import ALSTrainer
from neuralcf.engines.cpu.history.examples import MASKED, Examples
from neuralcf.engines.cpu.history.step import Batch
from neuralcf.engines.cpu.history.trainer import HistoryTrainer
from neuralcf.engines.cpu.neighbours import similarities as neighbours
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.history import HistoryNetwork
from neuralcf.engines.torch.tensors import download

from ...helpers import planted
from ..gpu_support import DEVICE, ON_CUDA

pytest.importorskip("triton", reason="Triton is not installed")

from neuralcf.engines.triton import als, ease, history

USERS, ITEMS = 14, 11


@pytest.fixture
def rows():
    """The first user and the last item have no pairs."""
    random = np.random.default_rng(0)
    marks = random.random((USERS, ITEMS)) < 0.5
    marks[0] = marks[:, -1] = False
    lists = CSR.grouped(*np.nonzero(marks), USERS)
    return Sparse(lists, random.uniform(0.5, 2, len(lists.indices)).astype(np.float32))


def test_ease(rows):
    gram, expected = ease.gram_matrix(rows, ITEMS, DEVICE), neighbours.gram_matrix(rows, ITEMS, 1)
    np.testing.assert_allclose(gram, expected, rtol=1e-5)
    l2 = np.linspace(1, 3, ITEMS)
    weights = ease.ease_weights(gram, l2, DEVICE)
    np.testing.assert_allclose(weights, neighbours.ease_weights(expected, l2, 1), atol=1e-5)
    with pytest.raises(np.linalg.LinAlgError):
        ease.ease_weights(gram, -100 * l2, DEVICE)


def test_ials(rows, monkeypatch):
    monkeypatch.setattr(als, "_VALUES_PER_BLOCK", 64)

    def train(trainer):
        random, done = np.random.default_rng(1), []
        trainer.load(
            {name: random.normal(0, 0.3, w.shape) for name, w in trainer.weights().items()}
        )
        sides = trainer.sides(rows, random.uniform(0.1, 0.3, ITEMS).astype(np.float32), 0.05)
        losses = [trainer.epoch(*sides, done.append) for _ in range(2)]
        users, items = trainer.weights().values()
        return [*losses, sum(done)], users @ items.T  # The factors' signs are arbitrary.

    totals, scores = train(als.DeviceALSTrainer(USERS, ITEMS, 6, DEVICE))
    expected_totals, expected = train(ALSTrainer(USERS, ITEMS, 6, 1))
    assert totals == pytest.approx(expected_totals, rel=1e-4)
    np.testing.assert_allclose(scores, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("factors", "ordered", "shared"), [(16, True, False), (48, False, False), (16, True, True)]
)
def test_history(factors, ordered, shared, monkeypatch):
    """The CPU's trainer takes the same batches."""
    monkeypatch.setattr(history, "_MAX_STEPS_PER_CHUNK", 2)
    monkeypatch.setattr("neuralcf.engines.cpu.history.trainer._MAX_PASSES", 1)
    events, network = ncf.read(planted(users=10)), HistoryNetwork(factors, ordered, shared)
    start = network.initial_weights(events.n_items, np.random.default_rng(0))
    settings = {"negatives": 20, "learning_rate": 0.003, "dropout": 0.2, "examples": 6}
    settings["batch_size"] = 20 if ordered else 4
    there = history.DeviceHistoryTrainer(network, events.n_items, **settings, device=DEVICE)
    here = HistoryTrainer(network, events.n_items, **settings, workers=1)
    train, losses, done = there.train, [], []

    def train_both(batches, masks, advance):
        for batch in each_of(batches, download(masks), factors * len(network.decays)):
            losses.extend([here.find_gradients(0, batch) / len(batch.mask)] * len(batch.mask))
            here.update()
        return train(batches, masks, advance)

    there.train = train_both
    here.load(start)
    there.load(start)
    loss = there.epoch(events.timeline, np.random.default_rng(1), done.append)
    assert len(done) == 3 and sum(done) == pytest.approx(1)
    assert loss == pytest.approx(np.mean(losses), rel=2e-3 if ON_CUDA else 1e-5)
    weights = there.weights()
    for name, weight in here.weights().items():
        error, move = (np.linalg.norm(weight - one[name]) for one in (weights, start))
        assert error < (0.1 if ON_CUDA else 0.01) * move, name
    resumed = history.DeviceHistoryTrainer(network, events.n_items, **settings, device=DEVICE)
    resumed.restore(there.state())
    np.testing.assert_equal(resumed.state(), there.state())
    np.testing.assert_equal(resumed.weights(), weights)


def each_of(batches, masks, width):
    """Yield each step's batch, as the CPU's trainer takes it."""
    starts, cuts, stops = batches.examples
    for step, (first, end) in enumerate(pairwise(batches.steps)):
        own, row = slice(starts[first], starts[end]), batches.sequences.indptr[first]
        examples = Examples(starts[first : end + 1] - own.start, cuts[own] - row, stops[own] - row)
        real = batches.corrections[step] > MASKED / 2
        mask = masks[batches.masks_at[step] :][: len(examples.cuts) * width].reshape(-1, width)
        negatives = batches.negatives[step, real], batches.corrections[step, real]
        yield Batch(batches.sequences.take(np.arange(first, end)), examples, *negatives, mask)
