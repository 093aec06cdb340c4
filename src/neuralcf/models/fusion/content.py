"""The model of the part `content`: items are alike if their features and names are."""

import math
from typing import Annotated, Any

import numpy as np

from neuralcf.arrays import CSR, Array, Codes, Floats, Weights, bincount
from neuralcf.checks import whole
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import Log, TrainingData
from neuralcf.engines.cpu.content.blend import BlendedSimilarity
from neuralcf.engines.cpu.content.nearest import nearest_in_content, side_by_side
from neuralcf.engines.cpu.content.space import ContentSpace
from neuralcf.engines.cpu.neighbours.scoring import HistoryWeights, SparseNeighbourScorer
from neuralcf.engines.cpu.ranking.top_k import best_of
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.scorer import Scorer
from neuralcf.models.base import Model
from neuralcf.models.fusion.content_space import (
    column_spaces,
    joined_space,
    name_space,
    weigh_columns,
)
from neuralcf.models.neighbours import NeighbourAlgorithm
from neuralcf.models.settings import Setting
from neuralcf.persistence import layout
from neuralcf.training import staleness
from neuralcf.training.algorithm import FitResult
from neuralcf.training.delta import Delta
from neuralcf.training.run import Run

CONTENT = "content"
"""The name of the part."""
STAND_INS = f"{CONTENT}.stand_ins"
"""Among Fusion's weights: the item that the other parts read in place of each one."""

_POWER = 3  # Cubed, one near match counts for more than many items that share a common word.
# Added to the sum of an item's weights, so that a few poor matches do not pass for good ones.
_PRIOR_WEIGHT = 1.0
_GROWTH = 0.1  # Of the catalogue, after which an update finds all neighbours again.
_NEW_NEIGHBOURS = 0.2  # An item without rows has this share more, among those like it.
_SHARE = 0.25  # Of the similarity of two well-known items. The log's cosine has the rest.
_TELLING_CONCORDANCE = 0.05  # Ten times what columns of noise reach in a log of some size.
_LEAST_STRENGTH = 0.02  # An item without rows has nothing else to go by.


class ContentKNN(Model):
    """Scores an item by the share of its `neighbours` in content that the user has."""

    neighbours: Annotated[int, Setting("How many similar items each item keeps.", whole(1))] = 50

    def _algorithm(self) -> "ContentAlgorithm":
        return ContentAlgorithm(self)


class ContentAlgorithm(NeighbourAlgorithm[ContentKNN]):
    """Keeps the content space, and each item's neighbours in it among the items that have rows.

    All that it learns from the log is how much each column counts. So it scores an item without
    rows just as it does any other.
    """

    uses_features = True

    def fit(self, events: Interactions, run: Run) -> FitResult:
        return self.fit_from(events, events, run)

    def fit_from(self, some_rows: Interactions, events: Interactions, run: Run) -> FitResult:
        """Weigh the columns on `some_rows` of a log, and find the neighbours of all its items."""
        spaces = _spaces(events, uses_names=True)
        shares, concordance = weigh_columns(spaces, some_rows, self.generator("columns"))
        learned = {"column_shares": shares, "concordance": np.array([concordance], np.float32)}
        return FitResult(learned | self._index(joined_space(spaces, shares), events, run))

    def update(self, weights: Weights, delta: Delta, run: Run) -> Weights:
        if _same_content(delta.before, delta.after):
            return weights
        shares = weights["column_shares"]
        space = joined_space(_spaces(delta.after, uses_names=shares[-1] > 0), shares)
        if (launched := _launched_items(delta)) is None:
            return weights | self._index(space, delta.after, run)
        known = _similarities_in(super().grow(weights, delta))
        index = self._index(space, delta.after, run, launched, known)
        stayed = np.flatnonzero(~launched)
        index["stand_ins"][stayed] = weights["stand_ins"][stayed]
        return weights | index

    def grow(self, weights: Weights, delta: Delta) -> Weights:
        return self.update(weights, delta, Run(threads=1))

    def forget(self, weights: Weights, delta: Delta, run: Run) -> Weights:
        return self.update(weights, delta, run)

    def _index(
        self,
        space: ContentSpace,
        log: Log,
        run: Run,
        wanted: Array | None = None,
        known: Sparse | None = None,
    ) -> Weights:
        """Return the arrays that store a space, and the neighbours in it.

        Given the `known` pairs of neighbours, it adds only those of the `wanted` items.
        """
        has_rows = log.popularity > 0
        wanted = np.ones(space.size, bool) if wanted is None else wanted
        count = self.settings.neighbours
        random = self.generator("anchors")
        nearest = nearest_in_content(space, has_rows, count, random, run.threads, wanted)
        if (wanted & ~has_rows).any():  # Or else a new range's items would not lead to each other.
            few = math.ceil(count * _NEW_NEIGHBOURS)
            others = _among(~has_rows, wanted, space, few, random, run)
            nearest = side_by_side([nearest, others], [0, 0])
        nearest = Sparse(nearest.lists, nearest.values**_POWER)
        return {
            **_shares_of_neighbours(nearest, has_rows, known),
            **layout.pack_sparse("terms", space.terms),
            "term_count": np.array([space.n_terms]),
            "vectors": space.vectors,
            "stand_ins": _stand_ins(nearest, log.popularity),
        }

    def scorer_over(self, history_weights: HistoryWeights, weights: Weights) -> Scorer:
        return SparseNeighbourScorer(history_weights, layout.unpack_sparse("similar", weights))

    def check(self, weights: Weights, data: TrainingData) -> None:
        size = data.n_items
        n_terms = weights["term_count"]
        layout.require(n_terms.dtype == np.int64 and 0 <= n_terms.item() < 2**31, "term_count")
        layout.require_sparse("similar", weights, size, size)
        layout.require_sparse("terms", weights, size, n_terms.item())
        n_columns = len(data.features["item"].specs) if "item" in data.features else 0
        shapes = {
            "vectors": (size, weights["vectors"].shape[-1]),
            "sums": (size,),
            "column_shares": (n_columns + 1,),
            "concordance": (1,),
        }
        layout.require_floats(weights, shapes.items())
        stand_ins = weights["stand_ins"]
        layout.require(stand_ins.dtype == np.int32 and stand_ins.shape == (size,), "stand_ins")
        layout.require(stand_ins.view(np.uint32).max() < size, "stand_ins")


def blended_similarity(by_log: Scorer, weights: Weights, data: TrainingData) -> Scorer:
    """Return the similarity of items by both the log and their content."""
    by_content = stored_space(weights).similarity()
    return BlendedSimilarity(by_log, by_content, data.popularity, _SHARE, strength_of(weights))


def strength_of(weights: Weights) -> float:
    """Return how far content has shown that it tells what goes together, up to 1."""
    return float(np.clip(weights["concordance"][0] / _TELLING_CONCORDANCE, _LEAST_STRENGTH, 1))


def stored_space(weights: Weights) -> ContentSpace:
    """Return the content space of a trained `ContentKNN`."""
    terms = layout.unpack_sparse("terms", weights)
    return ContentSpace(terms, weights["term_count"].item(), weights["vectors"])


def neighbour_popularity(weights: Weights, popularity: Floats) -> Floats:
    """Return the mean log popularity of each item's neighbours: a guess at that of a new item."""
    lists, shares = layout.unpack_sparse("similar", weights)
    has_rows = popularity > 0
    logs = np.log1p(popularity)
    above_mean = np.where(has_rows, logs - logs[has_rows].mean(), np.float32(0))
    weighted = shares * np.repeat(above_mean, lists.lengths)
    return bincount(lists.indices, len(popularity), weighted).astype(np.float32)


def _spaces(events: Log, uses_names: bool) -> list[ContentSpace]:
    """Return a space for each column of the items' features, and last one for their names."""
    spaces = column_spaces(events.features["item"]) if "item" in events.features else []
    return [*spaces, name_space(events.item_names if uses_names else None, events.n_items)]


def _same_content(before: TrainingData, after: TrainingData) -> bool:
    """Whether an update changes no item's content, and gives none its first row."""
    return all(map(np.array_equal, _content_of(before), _content_of(after)))


def _content_of(data: TrainingData) -> list[Array]:
    """Return arrays with a row for each item: whether it has rows, its name and its features."""
    fields = data.features["item"].fields if "item" in data.features else []
    names = np.full(data.n_items, "", object) if data.item_names is None else data.item_names
    return [data.popularity > 0, names, *(one for field in fields for one in field[:2])]


def _launched_items(delta: Delta) -> Array | None:
    """Mark the items that are new or have their first row, if no other's neighbours are due.

    They are, on a small log, after a change to another item, and whenever the catalogue has grown
    by a tenth. That bounds the drift of the terms' weights.
    """
    if delta.kept or not staleness.is_partial(delta):
        return None
    before, after = _content_of(delta.before), _content_of(delta.after)
    old_size, size = (len(rows) + int(rows.sum()) for rows in (before[0], after[0]))
    launched = np.ones(delta.after.n_items, bool)
    launched[: delta.before.n_items] = before[0] != after[0][: delta.before.n_items]
    others = np.flatnonzero(~launched)
    is_edited = any(
        not np.array_equal(old[others], new[others]) for old, new in zip(before, after, strict=True)
    )
    return None if is_edited or staleness.passes_step(old_size, size, _GROWTH, 0) else launched


def _among(
    marks: Array,
    wanted: Array,
    space: ContentSpace,
    count: int,
    random: np.random.Generator,
    run: Run,
) -> Sparse:
    """Return the nearest marked items of those that are `wanted` too, in a row for every item."""
    items = np.flatnonzero(marks)
    lists, values = nearest_in_content(
        space.take(items), marks[items], count, random, run.threads, wanted[items]
    )
    return Sparse(CSR.grouped(items[lists.rows], items[lists.indices], space.size), values)


def _shares_of_neighbours(nearest: Sparse, has_rows: Array, known: Sparse | None) -> Weights:
    """Return "similar", whose column j has each neighbour's share of item j's "sums" of weights.

    Two items are neighbours if either is among the other's nearest. Without the division, an item
    of a large family would outscore all others, for anyone who has one of the family.
    """
    from scipy.sparse import csr_array

    size = len(has_rows)

    def in_scipy(matrix: Sparse) -> Any:
        return csr_array((matrix.values, matrix.lists.indices, matrix.lists.indptr), (size, size))

    one_way = in_scipy(nearest)
    both = one_way.maximum(one_way.T).tocsr()
    if known:
        both = both.maximum(in_scipy(known))
    sums = both @ has_rows.astype(np.float32) + np.float32(_PRIOR_WEIGHT)
    lists = CSR(both.indptr.astype(np.int64), both.indices.astype(np.int32))
    shares = Sparse(lists, both.data / sums[lists.indices])
    return layout.pack_sparse("similar", shares) | {"sums": sums}


def _similarities_in(weights: Weights) -> Sparse:
    """Return the stored pairs of neighbours as they were before `_shares_of_neighbours` divided."""
    lists, shares = layout.unpack_sparse("similar", weights)
    return Sparse(lists, shares * weights["sums"][lists.indices])


def _stand_ins(nearest: Sparse, popularity: Floats) -> Codes:
    """Return a close and well-known neighbour for each item without rows; for others, itself."""
    lists = nearest.lists
    merits = nearest.values * np.log1p(popularity)[lists.indices]
    best = best_of(merits, lists, len(popularity), 1, barred=popularity == 0).items[:, 0]
    return np.where((popularity == 0) & (best >= 0), best, np.arange(len(best), dtype=np.int32))
