"""Item-based nearest neighbours."""

import numpy as np

from neuralcf.arrays import Floats, Lists, Weights
from neuralcf.data.interactions import Interactions
from neuralcf.engines.cpu.neighbours import SparseNeighbourScorer, nearest
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.scorer import Scorer
from neuralcf.memory_limit import require_memory
from neuralcf.models import file_format
from neuralcf.models.answers import popularity
from neuralcf.models.base import Model
from neuralcf.models.learned import Known, Learned
from neuralcf.training.run import Run

_K1, _B = 1.2, 0.75  # BM25's usual constants.


class ItemKNN(Model):
    """Scores an item by its cosine similarity to each item of the user's history.

    Every item of a history votes for its `neighbours` most similar items.
    """

    neighbours: int = 100
    shrink: float = 0.0
    weighting: str = "bm25"

    def learn(self, events: Interactions, run: Run) -> Learned:
        n_items = events.n_items
        require_memory(16 * n_items * min(self.neighbours, n_items), repr(self), "keep fewer neighbours")
        rows = Sparse(events.seen, self._values(events.seen, n_items))
        squares = np.bincount(events.seen.codes, np.square(rows.values), n_items)
        norms = np.sqrt(squares).astype(np.float32)
        similar = nearest(
            rows.transposed(n_items), rows, (norms, norms), self.shrink, self.neighbours, run.threads
        )
        return Learned(file_format.pack_sparse("similar", similar))

    def _values(self, seen: Lists, n_items: int) -> Floats:
        """BM25 takes items as documents and users as terms: a busy user says less about each."""
        if self.weighting == "none":
            return np.ones(len(seen.codes), np.float32)
        counts = popularity(seen, n_items)
        rarity = np.log1p(n_items / (1 + seen.lengths)).astype(np.float32)
        brevity = (_K1 + 1) / (1 + _K1 * (1 - _B + _B * counts / counts.mean()))
        return np.asarray(np.repeat(rarity, seen.lengths) * brevity[seen.codes], np.float32)

    def make_scorer(self, weights: Weights, known: Known) -> Scorer:
        similar = file_format.unpack_sparse("similar", weights)
        return SparseNeighbourScorer(Sparse.of_ones(known.seen), similar)

    def check_weights(self, weights: Weights, known: Known) -> None:
        file_format.require_sparse("similar", weights, known.n_items, known.n_items)
