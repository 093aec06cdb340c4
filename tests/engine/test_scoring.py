import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from neuralcf.arrays import Lists
from neuralcf.engines.cpu.matrices import product
from neuralcf.engines.cpu.scoring import network_scorer
from neuralcf.engines.cpu.top_k import best_of
from neuralcf.engines.torch.networks import NCF

from ..helpers import NETWORKS, random_weights

seeds = st.integers(0, 2**32).map(np.random.default_rng)


@pytest.mark.parametrize("name", NETWORKS)
def test_scores_match_the_definition(name):
    random = np.random.default_rng(1)
    weights = random_weights(NETWORKS[name], 9, 211, random)
    users, items = np.indices((9, 211)).reshape(2, -1)
    with torch.no_grad():
        expected = NCF(NETWORKS[name], weights)(torch.tensor(users), torch.tensor(items)).numpy()
    scorer, everyone = network_scorer(NETWORKS[name], weights), np.arange(9, dtype=np.int32)
    np.testing.assert_allclose(scorer.all(everyone)[:, :211].ravel(), expected, atol=2e-5)
    some = random.random(len(users)) < users / 8  # From an empty list to a full one.
    listed = scorer.listed(everyone, Lists.grouped(users[some], items[some], 9))
    np.testing.assert_allclose(listed, expected[some], atol=2e-5)


@given(st.integers(1, 120), st.integers(1, 40), st.integers(1, 130), seeds)
def test_product_of_any_shape(rows, depth, columns, random):
    left, right = (random.standard_normal(s, np.float32) for s in ((rows, depth), (depth, columns)))
    np.testing.assert_allclose(product(left, right), left @ right, atol=1e-4)


@given(st.integers(1, 70), st.integers(1, 12), st.booleans(), seeds)
def test_top_k_is_a_sort_with_filters_and_tie_rules(n_items, k, listed, random):
    scores = random.choice([-2.5, -0.0, 0.0, 1e-30, 1, 7, np.nan], (4, n_items)).astype(np.float32)
    excluded, targets, offered = random.random((3, 4, n_items)) < [[[0.3]], [[0.3]], [[0.7]]]
    offered |= not listed

    def lists(marks):
        return Lists.grouped(*np.nonzero(marks), 4)

    top = best_of(
        *((scores[offered], lists(offered)) if listed else (scores, None)),
        n_items,
        k,
        excluded=lists(excluded),
        targets=lists(targets),
    )
    for row in range(4):
        allowed = np.flatnonzero(offered[row] & ~excluded[row] & ~np.isnan(scores[row]))
        best = sorted(allowed, key=lambda item: (-scores[row, item], targets[row, item], item))[:k]
        assert top.items[row].tolist() == best + [-1] * (k - len(best))
        assert top.scores[row, : len(best)].tolist() == scores[row, best].tolist()
