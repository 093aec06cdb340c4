"""An index lets any model rank a shortlist, which a neighbour model picks, and not every item."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neuralcf.arrays import Array, Weights
from neuralcf.checks import fraction, whole
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.neighbours.similarities import walk_neighbours, walk_size
from neuralcf.engines.cpu.ranking.candidates import CandidateGenerator, CandidateScorer
from neuralcf.engines.cpu.ranking.top_k import top_k
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.scorer import Scorer
from neuralcf.persistence import layout
from neuralcf.training.crawlers import find_crawlers
from neuralcf.training.run import Run

_K, _USERS, _SMALLEST = 10, 500, 125
_NAME = "index.similar"


@dataclass(frozen=True)
class Index:
    similar: Sparse
    shortlist: int
    """How many neighbours of a history are ranked, beside as many popular items."""
    target: float
    recall: float

    @classmethod
    def build(cls, exact: Scorer, data: TrainingData, target: float, run: Run) -> "Index":
        """One sample of users chooses the shortlist's size, and another measures its recall."""
        n_items, users = data.n_items, np.random.default_rng(0).permutation(data.n_users)
        choosing, measuring = users[:_USERS], users[-_USERS:]
        seen = data.seen
        if crawlers := find_crawlers(seen, n_items):
            seen = seen.where(crawlers.kept(seen))
        similar = walk_neighbours(seen, n_items, 0.0, walk_size(n_items), run.threads)

        def lists(scorer: Scorer, who: Array) -> Array:
            return top_k(scorer, who.astype(np.int32), _K, run.threads, excluded=data.seen).items

        def recalls(index: Index, who: Array, best: Array) -> Array:
            found, listed = lists(index.around(exact, data), who), best >= 0
            missed = listed & ~(best[:, :, None] == found[:, None]).any(2)
            return np.asarray(1 - missed.sum(1) / np.maximum(listed.sum(1), 1))

        index, best = cls(similar, min(_SMALLEST, n_items), target, 0.0), lists(exact, choosing)
        while index.shortlist < n_items:
            each = recalls(index, choosing, best)
            run.say(f"Index: a shortlist of {index.shortlist:,} has a recall of {each.mean():.3f}")
            if each.mean() - 2 * each.std() / np.sqrt(len(each)) >= target:
                break
            index = replace(index, shortlist=min(2 * index.shortlist, n_items))
        recall = recalls(index, measuring, lists(exact, measuring)).mean()
        return replace(index, recall=round(float(recall), 4))

    def around(self, exact: Scorer, data: TrainingData) -> Scorer:
        sizes = self.shortlist, self.shortlist
        picker = CandidateGenerator.over(data.histories, self.similar, data.by_popularity, *sizes)
        return CandidateScorer(exact, picker)

    def facts(self) -> dict[str, Any]:
        return {"shortlist": self.shortlist, "target": self.target, "recall": self.recall}

    def packed(self) -> Weights:
        return layout.pack_sparse(_NAME, self.similar)

    @classmethod
    def unpacked(cls, arrays: Weights, facts: dict[str, Any], n_items: int) -> "Index":
        layout.require_sparse(_NAME, arrays, n_items, n_items)
        size = whole(1, n_items)("shortlist", facts["shortlist"])
        target, recall = (fraction(name, facts[name]) for name in ("target", "recall"))
        return cls(layout.unpack_sparse(_NAME, arrays), size, target, recall)
