"""The device's sampler, and finding a device."""

import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from neuralcf.arrays import CSR
from neuralcf.engines.devices import describe, resolve
from neuralcf.engines.network import Recipe
from neuralcf.engines.torch import sampling
from neuralcf.errors import NeuralCFError

from ..gpu_support import DEVICE, needs_cuda

ITEMS = 6
HISTORIES = [[0, 1, 5], [], [2], [0, 1, 2, 3, 4, 5], [1, 2, 3, 4, 5], [0, 3]]
SEEN = CSR.of_lengths(np.array([*map(len, HISTORIES)]), np.concatenate(HISTORIES))
CONFIDENCES = np.arange(1, len(SEEN.indices) + 1, dtype=np.float32)
POSITIVES = list(zip(SEEN.rows, SEEN.indices, CONFIDENCES, strict=True))


def epoch(seed=0, **settings):
    """Rows of (user, item, weight), and then the negative if there is one."""
    sampler = sampling.Sampler(SEEN, CONFIDENCES, ITEMS, Recipe(**settings), DEVICE)
    rows = []
    for users, items, negatives, weights in sampler.epoch(np.random.default_rng(seed)):
        columns = [users, items, weights, *([] if negatives is None else [negatives])]
        rows += zip(*(column.tolist() for column in columns), strict=True)
    return rows


@pytest.mark.parametrize("chunk", [1, 40, 2**24])
def test_each_positive_comes_once_with_its_negatives(chunk, monkeypatch):
    monkeypatch.setattr(sampling, "_ROWS_PER_CHUNK", chunk)
    rows = epoch()
    assert sorted(row for row in rows if row[2] > 0) == POSITIVES
    assert Counter(row[0] for row in rows if row[2] == -1) == {0: 12, 2: 4, 4: 20, 5: 8}
    assert [row[0] for row in rows[:17]] != sorted(row[0] for row in rows[:17])


@pytest.mark.parametrize("unseen", [True, False])
def test_negatives_are_even_among_the_items_allowed(unseen):
    rows = epoch(negatives=3000, unseen_negatives=unseen)
    for user, history in enumerate(HISTORIES):
        counts = Counter(item for who, item, weight in rows if who == user and weight < 0)
        allowed = set(range(ITEMS)) - set(history if unseen else []) if history else set()
        expected = {item: 3000 * len(history) / len(allowed) for item in allowed}
        assert counts == pytest.approx(expected, rel=0.2)


def test_pairwise_rows_have_an_unseen_negative():
    rows = epoch(loss="bpr", negatives=3)
    assert Counter(row[:3] for row in rows) == {row: 3 for row in POSITIVES if row[0] != 3}
    assert all(negative in set(range(ITEMS)) - set(HISTORIES[user]) for user, *_, negative in rows)


def test_the_generator_decides_the_epoch():
    state = torch.get_rng_state()
    assert epoch(1) == epoch(1) != epoch(2)
    assert torch.equal(state, torch.get_rng_state())


def test_codes_whose_product_passes_32_bits():
    n_items, lengths = 2**31 - 1, np.array([0, 0, 0, 2])
    seen = CSR.of_lengths(lengths, np.array([0, n_items - 1]))
    sampler = sampling.Sampler(seen, CONFIDENCES[:2], n_items, Recipe(negatives=500), DEVICE)
    (rows,) = sampler.epoch(np.random.default_rng(0))
    drawn = rows.items[rows.weights < 0]
    assert 0 < drawn.min() < 0.1 * n_items < 0.9 * n_items < drawn.max().item() < n_items - 1


@pytest.mark.parametrize(
    ("name", "message"), [("gpu", "must be"), ("cuda:-1", "must be"), ("cuda:999", "is missing")]
)
def test_a_device_that_is_not_there(name, message):
    with pytest.raises(NeuralCFError, match=message):
        resolve(name)


def test_a_gpu_without_pytorch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(NeuralCFError, match="pip install torch"):
        resolve("cuda")


@pytest.mark.parametrize(
    ("capability", "message"), [((7, 5), r"cuda:1 \(Card, 16 GiB\) is too old"), ((9, 0), "triton")]
)
def test_a_gpu_that_is_too_old_or_has_no_triton(capability, message, monkeypatch):
    card = SimpleNamespace(name="Card", total_memory=2**34)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(NeuralCFError, match=message):
        resolve("cuda:1")


@needs_cuda
def test_the_description_names_the_card():
    assert describe(resolve("cuda:0")).startswith(f"cuda:0 ({torch.cuda.get_device_name(0)}, ")
