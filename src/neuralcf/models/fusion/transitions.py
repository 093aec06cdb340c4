"""The model of the part `transitions`: which items follow which."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from neuralcf.arrays import Weights, bincount
from neuralcf.checks import fraction, not_negative, whole
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import Log, TrainingData
from neuralcf.engines.cpu.history.examples import shuffled
from neuralcf.engines.cpu.neighbours.patching import EVERY_ROW, Section, patched
from neuralcf.engines.cpu.neighbours.scoring import HistoryWeights, SparseNeighbourScorer
from neuralcf.engines.cpu.neighbours.transitions import transitions
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.scorer import Scorer
from neuralcf.models.base import Model
from neuralcf.models.neighbours import NeighbourAlgorithm
from neuralcf.models.settings import Setting
from neuralcf.persistence import layout
from neuralcf.training import staleness
from neuralcf.training.algorithm import FitResult
from neuralcf.training.delta import Delta
from neuralcf.training.run import Run

_BACKWARD_WEIGHT = 0.5  # What came just before an item is a weaker sign than what came after it.


class Transitions(Model):
    """Scores an item by how often it came soon after the items of a history.

    Its time and size grow with the rows and the items, and never with the square of the items.
    """

    neighbours: Annotated[int, Setting("How many next items each item keeps.", whole(1))] = 100
    decay: Annotated[
        float, Setting("What a row counts for, against one that is a step nearer.", fraction)
    ] = 0.6
    shrink: Annotated[float, Setting("Damps what follows a rare item.", not_negative)] = 6.0

    def _algorithm(self) -> "TransitionsAlgorithm":
        return TransitionsAlgorithm(self)


class TransitionsAlgorithm(NeighbourAlgorithm[Transitions]):
    """Keeps what follows each item as "forward", and as "similar" that with what leads to it."""

    uses_time = True
    matrices = ("similar", "forward")

    def fit(self, events: Interactions, run: Run) -> FitResult:
        return FitResult(self._computed(events, run, lambda _, compute: compute(EVERY_ROW)))

    def update(self, weights: Weights, delta: Delta, run: Run) -> Weights:
        """On a large log, count again for only the items that are due."""
        if not staleness.is_partial(delta):
            return self._computed(delta.after, run, lambda _, compute: compute(EVERY_ROW))
        grown = self.grow(weights, delta)
        before, after = (
            bincount(data.timeline.lists.indices, data.n_items)
            for data in (delta.before, delta.after)
        )
        due = staleness.due(before, after)

        def patch(name: str, compute: Callable[[Section], Sparse]) -> Sparse:
            old = layout.unpack_sparse(name, grown)
            return patched(old, compute, *due, self.settings.neighbours)

        return self._computed(delta.after, run, patch)

    def _computed(
        self,
        log: Log,
        run: Run,
        make: Callable[[str, Callable[[Section], Sparse]], Sparse],
    ) -> Weights:
        """Return each matrix as `make` gives it, from its name and what computes its sections."""
        sequences = shuffled(log.timeline, self.generator("ties"))
        how = self.settings.decay, self.settings.shrink, self.settings.neighbours, run.threads
        weights: Weights = {}
        for name, backward in zip(self.matrices, (_BACKWARD_WEIGHT, 0), strict=True):
            compute = partial(transitions, sequences, log.n_items, backward, *how)
            weights |= layout.pack_sparse(name, make(name, compute))
        return weights

    def scorer_over(self, history_weights: HistoryWeights, weights: Weights) -> Scorer:
        return SparseNeighbourScorer(history_weights, layout.unpack_sparse("similar", weights))

    def check(self, weights: Weights, data: TrainingData) -> None:
        for name in self.matrices:
            layout.require_sparse(name, weights, data.n_items, data.n_items)
