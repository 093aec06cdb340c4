"""EASE (Steck 2019): each item as a ridge regression on all the others."""

import math

import numpy as np

from neuralcf.arrays import Floats, Weights
from neuralcf.data.interactions import Interactions
from neuralcf.engines.cpu.neighbours import DenseNeighbourScorer, ease_weights, gram_matrix
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.scorer import Scorer
from neuralcf.errors import SettingError, TrainingError
from neuralcf.memory_limit import require_memory
from neuralcf.models.base import Model
from neuralcf.models.file_format import require_floats
from neuralcf.models.learned import Known, Learned
from neuralcf.training.run import Run
from neuralcf.training.search import climb
from neuralcf.training.validation import Validation

MOST_ITEMS = 30_000
"""A solve at this size takes 3.6 GB and minutes; it grows with the cube of the items."""


class EASE(Model):
    """A dense item-to-item model with a closed form. `l2` is chosen on validation unless given."""

    l2: float | None = None

    def learn(self, events: Interactions, run: Run) -> Learned:
        n_items, instead = events.n_items, "use ItemKNN, IALS or Fusion, which take any size"
        if n_items > MOST_ITEMS:
            raise SettingError(f"EASE takes {MOST_ITEMS:,} items, not {n_items:,}: {instead}")
        require_memory(4 * n_items**2, f"EASE on {n_items:,} items", instead)
        l2 = self.l2
        if l2 is None:
            l2 = self.choose_l2(events, Validation.cut_from(events, self.generator("validation")), run)
        return Learned({"similarity": self._solve(events, l2, run)}, chosen={"l2": l2})

    def choose_l2(self, events: Interactions, validation: Validation | None, run: Run) -> float:
        guess = round(math.sqrt(len(events.seen.codes)))
        if validation is None:
            return guess

        def figure_at(l2: float) -> float:
            weights = {"similarity": self._solve(validation.rest, l2, run)}
            figure = self.validate(weights, validation, run)
            run.say(f"EASE: l2 {l2:g}  validation {figure:.4f}")
            return figure

        return climb(figure_at, guess / 2, 2.5)

    def _solve(self, events: Interactions, l2: float, run: Run) -> Floats:
        gram = gram_matrix(Sparse.of_ones(events.seen), events.n_items, run.threads)
        try:
            return ease_weights(gram, l2, run.threads)
        except np.linalg.LinAlgError:
            raise TrainingError(f"EASE has no stable solution at l2={l2:g}: raise l2") from None

    def make_scorer(self, weights: Weights, known: Known) -> Scorer:
        return DenseNeighbourScorer(Sparse.of_ones(known.seen), weights["similarity"])

    def check_weights(self, weights: Weights, known: Known) -> None:
        require_floats(weights, [("similarity", (known.n_items, known.n_items))])
