"""A scorer made of one plain function, for models of one's own."""

from collections.abc import Callable

import numpy as np

from neuralcf.arrays import CSR, Array, Codes, Floats
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.scorer import Scorer
from neuralcf.errors import TrainingError
from neuralcf.timeline import Histories


class FunctionScorer(Scorer):
    """Scores users from their histories alone, so trained users and new ones are served alike.

    Args:
        data: The training data that `Algorithm.scorer` was given.
        score: Takes a list of histories, each an array of item codes, oldest first if the
            algorithm uses time. Returns a row for each history, with a finite score for each item.
    """

    def __init__(self, data: TrainingData, score: Callable[[list[Codes]], Array]) -> None:
        self.n_items = data.n_items
        self.histories = data.histories
        self.score = score

    def all(self, users: Codes) -> Floats:
        if not len(users):
            return np.empty((0, self.n_items), np.float32)
        lists = self.histories.timeline.lists.take(users)
        scores = np.array(
            self.score(np.split(lists.indices.copy(), lists.indptr[1:-1])), np.float32
        )
        # The kernels that rank these check no bounds.
        if scores.shape != (len(users), self.n_items) or not np.isfinite(scores).all():
            raise TrainingError(
                f"the scoring function must give {len(users)} x {self.n_items} finite scores, "
                f"but gave {' x '.join(map(str, scores.shape))}, or some that are not finite"
            )
        return np.ascontiguousarray(scores)

    def listed(self, users: Codes, items: CSR) -> Floats:
        return np.asarray(self.all(users)[items.rows, items.indices])

    def for_cold_start(self, histories: Histories) -> Scorer:
        return self.replace(histories=histories)
