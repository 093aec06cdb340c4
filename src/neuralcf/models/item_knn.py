"""Item-based nearest neighbours."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

import numpy as np

from neuralcf.arrays import CSR, Weights, bincount, popularity
from neuralcf.checks import not_negative, whole
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import Log, TrainingData
from neuralcf.engines.cpu.neighbours.patching import EVERY_ROW, Section, patched, strongest_first
from neuralcf.engines.cpu.neighbours.scoring import HistoryWeights, SparseNeighbourScorer
from neuralcf.engines.cpu.neighbours.similarities import nearest, walk_neighbours
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.scorer import Scorer
from neuralcf.memory_limit import require_memory
from neuralcf.models.accessors import settings_text
from neuralcf.models.base import Model
from neuralcf.models.neighbours import NeighbourAlgorithm
from neuralcf.models.settings import Setting
from neuralcf.persistence import layout
from neuralcf.training import staleness
from neuralcf.training.algorithm import FitResult
from neuralcf.training.delta import Delta
from neuralcf.training.run import Run
from neuralcf.training.search import counts_around

_K1, _B = 1.2, 0.75  # BM25's usual constants.


class ItemKNN(Model):
    """Scores an item by summing its cosine to those of its `neighbours` that the user has.

    `weighting="walk"` turns that round, as RP3beta does: each of the user's items lends weight to
    the `neighbours` that a random walk from it most often reaches. That suits large, sparse logs.
    """

    neighbours: Annotated[
        int,
        Setting(
            "How many similar items each item keeps.",
            whole(1),
            lambda usual: counts_around(usual, 10),
        ),
    ] = 200
    shrink: Annotated[
        float,
        Setting(
            "Damps similarities that rest on few users.",
            not_negative,
            lambda _: [0, 1, 3, 10, 30, 100],
        ),
    ] = 0.0
    weighting: Annotated[
        Literal["bm25", "walk", "none"],
        Setting("How much each user counts.", search=lambda _: ["none", "bm25", "walk"]),
    ] = "bm25"

    def _algorithm(self) -> "ItemKNNAlgorithm":
        return ItemKNNAlgorithm(self)


class ItemKNNAlgorithm(NeighbourAlgorithm[ItemKNN]):
    """Keeps each item's nearest neighbours, as a sparse matrix."""

    def fit(self, events: Interactions, run: Run) -> FitResult:
        return FitResult(self._stored(self._neighbours(events, run)(EVERY_ROW)))

    def update(self, weights: Weights, delta: Delta, run: Run) -> Weights:
        """On a large log, find the neighbours of only the items that are due."""
        after = delta.after
        neighbours = self._neighbours(after, run)
        if not staleness.is_partial(delta):
            return self._stored(neighbours(EVERY_ROW))
        old = layout.unpack_sparse("similar", self.grow(weights, delta))
        if self.settings.weighting != "walk":
            old = strongest_first(old.transposed(after.n_items))
        due = staleness.due(delta.before.popularity, after.popularity)
        return self._stored(patched(old, neighbours, *due, self.settings.neighbours))

    def _neighbours(self, log: Log, run: Run) -> Callable[[Section], Sparse]:
        """Return what computes a section of the matrix whose row i has item i's neighbours."""
        seen, n_items = log.seen, log.n_items
        size = 24 * n_items * min(self.settings.neighbours, n_items)
        require_memory(size, settings_text(self.settings), "keep fewer neighbours")
        how = self.settings.shrink, self.settings.neighbours, run.threads
        if self.settings.weighting == "walk":
            return partial(walk_neighbours, seen, n_items, *how)
        rows = _bm25(seen, n_items) if self.settings.weighting == "bm25" else Sparse.of_ones(seen)
        norms = np.sqrt(bincount(seen.indices, n_items, np.square(rows.values)), dtype=np.float32)
        return partial(nearest, rows, (norms, norms), *how)

    def _stored(self, neighbours: Sparse) -> Weights:
        """With a cosine an item is scored by its neighbours, and with a walk it scores them."""
        if self.settings.weighting != "walk":
            neighbours = neighbours.transposed(neighbours.lists.size)
        return layout.pack_sparse("similar", neighbours)

    def scorer_over(self, history_weights: HistoryWeights, weights: Weights) -> Scorer:
        return SparseNeighbourScorer(history_weights, layout.unpack_sparse("similar", weights))

    def check(self, weights: Weights, data: TrainingData) -> None:
        layout.require_sparse("similar", weights, data.n_items, data.n_items)


def _bm25(seen: CSR, n_items: int) -> Sparse:
    """Return the log under BM25 weights, with items as documents and users as terms."""
    counts = np.maximum(popularity(seen, n_items), 1)
    by_user = np.log1p(n_items / (1 + np.maximum(seen.lengths, 1))).astype(np.float32)
    by_item = (_K1 + 1) / (1 + _K1 * (1 - _B + _B * counts / counts.mean()))
    return Sparse(seen, np.repeat(by_user, seen.lengths) * by_item[seen.indices])
