"""Item-to-item similarity, and embeddings for models that have none of their own."""

import numpy as np

from neuralcf.arrays import Floats, bincount
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.neighbours.scoring import (
    HistoryWeights,
    SparseNeighbourScorer,
    uniform_weights,
)
from neuralcf.engines.cpu.ranking.embeddings import EmbeddingScorer
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.scorer import Scorer

_DIMENSIONS = 64


def by_cosine(vectors: Floats) -> Scorer:
    """Return a scorer of the cosines between these vectors."""
    units = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return EmbeddingScorer(units, units)


def by_shared_users(data: TrainingData) -> Scorer:
    """Return a scorer of the cosine of two items' sets of users. A busy user counts for less."""
    seen = data.seen
    values = np.repeat(np.maximum(seen.lengths, 1).astype(np.float32) ** -0.25, seen.lengths)
    norms = np.sqrt(bincount(seen.indices, data.n_items, np.square(values)), dtype=np.float32)
    values /= norms[seen.indices]
    rows = Sparse(seen, values)
    history_weights = HistoryWeights(rows.transposed(data.n_items).take, uniform_weights)
    return SparseNeighbourScorer(history_weights, rows).replace(n_items=data.n_items)


def singular_vectors(data: TrainingData) -> dict[str, Floats]:
    """Return user and item vectors from a truncated SVD, scaled by the singular values' roots."""
    from scipy.sparse import csr_array
    from scipy.sparse.linalg import svds

    seen = data.seen
    shape = (data.n_users, data.n_items)
    matrix = csr_array((np.ones(len(seen.indices), np.float32), seen.indices, seen.indptr), shape)
    if min(shape) > 2 * _DIMENSIONS:
        start = np.random.default_rng(0).random(min(shape), np.float32)
        users, values, items = svds(matrix, _DIMENSIONS, v0=start)
    else:
        users, values, items = np.linalg.svd(matrix.toarray(), full_matrices=False)
    order = np.argsort(-values)[:_DIMENSIONS]
    sides = {"user": users, "item": items.T}
    return {side: (one * np.sqrt(values))[:, order] for side, one in sides.items()}
