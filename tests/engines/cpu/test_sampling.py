import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare, spearmanr

from neuralcf.arrays import CSR
from neuralcf.engines.cpu.network.trainer import NetworkTrainer
from neuralcf.engines.cpu.sampling import distinct_unseen
from neuralcf.engines.network import Network, Recipe


def epoch_of(marks, workers, random, **recipe):
    """Each round's cells, for users whose seen items are marked."""
    seen, recipe = CSR.grouped(*np.nonzero(marks), len(marks)), Recipe(**recipe)
    trainer = NetworkTrainer(Network(factors=1), recipe, *marks.shape, workers, random)
    weights = np.ones(len(seen.indices), np.float32)
    return [
        [plan.samples[at : at + n].copy() for at, n in zip(plan.starts, plan.sizes, strict=True)]
        for plan in trainer.rounds(seen, weights, random)
    ]


def flat(rounds):
    return np.concatenate([cell for cells in rounds for cell in cells])


@given(st.integers(1, 30), st.integers(1, 30), st.floats(0, 1), st.integers(1, 3), st.integers(0))
def test_an_epoch_has_each_positive_once_and_only_unseen_negatives(
    users, items, density, workers, seed
):
    random = np.random.default_rng(seed)
    marks = random.random((users, items)) < density
    marks[0] = True  # This user has every item.
    rounds = epoch_of(marks, workers, random)
    rows = flat(rounds)
    positives, negatives = rows[rows["weight"] > 0], rows[rows["weight"] < 0]
    assert sorted(positives[["user", "item"]].tolist()) == list(
        zip(*np.nonzero(marks), strict=True)
    )
    assert not marks[negatives["user"], negatives["item"]].any()
    wanted = 4 * marks.sum(1) * ~marks.all(1)
    assert np.bincount(negatives["user"], minlength=users).tolist() == wanted.tolist()
    for cells in rounds:
        for column in "user", "item":
            owned = np.concatenate([np.unique(cell[column]) for cell in cells])
            assert len(owned) == len(set(owned)), "two workers share a row"


@pytest.mark.parametrize("workers", [1, 2])
def test_negatives_are_uniform_fresh_and_shuffled(workers):
    random = np.random.default_rng(0)
    marks = np.tile(np.arange(90) % 3 == 0, (200, 1))
    rounds = epoch_of(marks, workers, random)
    first, second = flat(rounds), flat(epoch_of(marks, workers, random))
    counts = np.bincount(first["item"][first["weight"] < 0], minlength=90)
    assert chisquare(counts[~marks[0]]).pvalue > 0.001
    assert sorted(first.tolist()) != sorted(second.tolist())
    users = rounds[0][0]["user"]
    assert abs(spearmanr(users, np.arange(len(users))).statistic) < 0.1


def test_negatives_from_all_items():
    marks = np.tile(np.arange(90) % 3 == 0, (200, 1))
    rows = flat(epoch_of(marks, 2, np.random.default_rng(0), unseen_negatives=False))
    assert chisquare(np.bincount(rows["item"][rows["weight"] < 0], minlength=90)).pvalue > 0.001


def test_a_pairwise_row_keeps_within_its_worker():
    random = np.random.default_rng(0)
    marks = random.random((40, 100)) < 0.2
    rounds = epoch_of(marks, 2, random, loss="bpr")
    rows = flat(rounds)
    assert len(rows) == 4 * marks.sum()
    assert marks[rows["user"], rows["item"]].all()
    assert not marks[rows["user"], rows["negative"]].any()
    for left, right in rounds:
        assert {*left["item"], *left["negative"]}.isdisjoint({*right["item"], *right["negative"]})


@given(st.integers(1, 40), st.integers(1, 50), st.floats(0, 1), st.integers(0, 2**62))
def test_distinct_unseen(items, wanted, density, key):
    marks = np.random.default_rng(key).random((5, items)) < density
    drawn = distinct_unseen(CSR.grouped(*np.nonzero(marks), 5), wanted, items, key)
    assert drawn.lengths.tolist() == np.minimum(wanted, (~marks).sum(1)).tolist()
    assert not marks[drawn.rows, drawn.indices].any()
    assert len(set(drawn.keys(items))) == len(drawn.indices)


def test_distinct_unseen_is_uniform():
    seen = CSR.of_rows(np.tile([2, 3, 11], (4000, 1)))
    counts = np.bincount(distinct_unseen(seen, 5, 20, 1).indices)
    assert chisquare(np.delete(counts, [2, 3, 11])).pvalue > 0.001
