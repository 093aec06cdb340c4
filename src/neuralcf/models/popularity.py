"""The baseline that every recommender has to beat."""

import numpy as np

from neuralcf.arrays import Weights, popularity
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import FitResult, TrainingData
from neuralcf.engines.cpu.ranking.embeddings import EmbeddingScorer
from neuralcf.engines.scorer import Scorer
from neuralcf.models.base import Model
from neuralcf.persistence.layout import require_floats
from neuralcf.training.run import Run


class Popularity(Model):
    """Scores an item by how many users have it."""

    def learn(self, events: Interactions, run: Run) -> FitResult:
        return FitResult({"counts": popularity(events.seen, events.n_items)})

    def make_scorer(self, weights: Weights, known: TrainingData) -> Scorer:
        everyone = np.ones((known.n_users, 1), np.float32)
        scorer = EmbeddingScorer(everyone, weights["counts"][:, None])
        return scorer.but(fold_in=lambda _, guests: scorer.users[[0] * guests.seen.size])

    def check_weights(self, weights: Weights, known: TrainingData) -> None:
        require_floats(weights, [("counts", (known.n_items,))])
