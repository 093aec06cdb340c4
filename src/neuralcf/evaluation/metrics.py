"""Ranking metrics for binary relevance, with one value for each user."""

import numpy as np

from neuralcf.arrays import Array

NAMES = {
    "hr": "HR",
    "ndcg": "NDCG",
    "recall": "recall",
    "precision": "precision",
    "mrr": "MRR",
    "map": "MAP",
    "coverage": "coverage",
}
BY_USER = tuple(name for name in NAMES if name != "coverage")


def title(figure: str) -> str:
    """`ndcg@10` as people write it."""
    name, at, k = figure.partition("@")
    return NAMES[name] + at + k


def per_user(hits: Array, relevant: Array, k: int) -> dict[str, Array]:
    """`hits` marks the test items in each ranked list; `relevant` counts each user's test items."""
    hits = hits[:, :k]
    ranks = np.arange(1, hits.shape[1] + 1)
    found = hits.sum(1)
    best_possible = np.minimum(relevant, k)
    ideal = np.cumsum(1 / np.log2(np.arange(best_possible.max()) + 2))[best_possible - 1]
    return {
        "hr": (found > 0).astype(float),
        "ndcg": (hits / np.log2(ranks + 1)).sum(1) / ideal,
        "recall": found / relevant,
        "precision": found / k,
        "mrr": (hits / ranks).max(1),
        "map": (hits * hits.cumsum(1) / ranks).sum(1) / best_possible,
    }


def coverage(items: Array, n_items: int, k: int) -> float:
    """The share of the catalogue that is in someone's top `k`."""
    shown = items[:, :k]
    return np.count_nonzero(np.bincount(shown[shown >= 0])) / n_items


def popularity_bias(items: Array, test_items: Array, popularity: Array) -> float | None:
    """How many times as popular the recommended items are as the test items, on average."""
    shown = items[items >= 0]
    if not (len(shown) and len(test_items)):
        return None
    return float(popularity[shown].mean(dtype=float) / popularity[test_items].mean(dtype=float))
