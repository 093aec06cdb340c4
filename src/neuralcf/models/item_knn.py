"""Item-based nearest neighbours."""

import numpy as np

from neuralcf.arrays import CSR, Weights, bincount, popularity
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import FitResult, TrainingData
from neuralcf.engines.cpu.neighbours.scoring import HistoryWeights, SparseNeighbourScorer
from neuralcf.engines.cpu.neighbours.similarities import nearest, walk_neighbours
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.scorer import Scorer
from neuralcf.memory_limit import require_memory
from neuralcf.models.neighbours import NeighbourModel
from neuralcf.persistence import layout
from neuralcf.training.run import Run

_K1, _B = 1.2, 0.75  # BM25's usual constants.


class ItemKNN(NeighbourModel):
    """Scores an item by summing its cosine to those of its `neighbours` that the user has.

    `weighting="walk"` turns that round, as RP3beta does: each of the user's items votes for the
    `neighbours` that a random walk from it most often reaches. That suits large, sparse logs.
    """

    neighbours: int = 200
    shrink: float = 0.0
    weighting: str = "bm25"

    def learn(self, events: Interactions, run: Run) -> FitResult:
        seen, n_items = events.seen, events.n_items
        size = 24 * n_items * min(self.neighbours, n_items)
        require_memory(size, repr(self), "keep fewer neighbours")
        how = self.shrink, self.neighbours, run.threads
        if self.weighting == "walk":
            votes = walk_neighbours(seen, n_items, *how)
        else:
            rows = _bm25(seen, n_items) if self.weighting == "bm25" else Sparse.of_ones(seen)
            norms = np.sqrt(
                bincount(seen.indices, n_items, np.square(rows.values)), dtype=np.float32
            )
            votes = nearest(rows, (norms, norms), *how).transposed(n_items)
        return FitResult(layout.pack_sparse("similar", votes))

    def scorer_over(self, history_weights: HistoryWeights, weights: Weights) -> Scorer:
        return SparseNeighbourScorer(history_weights, layout.unpack_sparse("similar", weights))

    def check_weights(self, weights: Weights, known: TrainingData) -> None:
        layout.require_sparse("similar", weights, known.n_items, known.n_items)


def _bm25(seen: CSR, n_items: int) -> Sparse:
    """Items are documents, and users terms."""
    counts = np.maximum(popularity(seen, n_items), 1)
    by_user = np.log1p(n_items / (1 + np.maximum(seen.lengths, 1))).astype(np.float32)
    by_item = (_K1 + 1) / (1 + _K1 * (1 - _B + _B * counts / counts.mean()))
    return Sparse(seen, np.repeat(by_user, seen.lengths) * by_item[seen.indices])
