"""Why an item is in a list: the items of the history without which its score falls most."""

import numpy as np

from neuralcf.arrays import CSR, Array, Codes
from neuralcf.engines.cpu.ranking.fold_in import FoldIn
from neuralcf.engines.cpu.threads import in_parallel
from neuralcf.engines.scorer import Scorer, VectorScorer
from neuralcf.inference.answers import Audience
from neuralcf.timeline import Histories, Timeline

_MOST_SUSPECTS, _MOST_RECENT = 48, 8
_LEAST_FALL, _MOST_REFITS = 1e-5, 10
_LEAST_SHARE = 0.5


def reasons(
    audience: Audience, similarity: Scorer, lists: Codes, count: int, threads: int
) -> list[list[Codes]]:
    """For each item of each list, up to `count` items of the history, the weightiest first."""

    def explain(row: int) -> list[Codes]:
        items, user = lists[row][lists[row] >= 0], audience.codes[row : row + 1]
        timeline = audience.histories.timeline.take(user) if user[0] >= 0 else None
        if not (timeline and len(timeline.moments) and len(items)):
            return [items[:0]] * len(items)
        suspects = _suspects(timeline, items, similarity)
        without = _without_each(timeline, suspects, similarity.n_items)
        guests = np.arange(len(suspects) + 1, dtype=np.int32)
        wanted = CSR.of_rows(np.tile(items, (len(guests), 1)))

        def falls_by(histories: Histories) -> Array:
            scores = audience.scorer.for_cold_start(histories).listed(guests, wanted)
            return np.asarray(scores[: len(items)] - scores.reshape(len(guests), -1)[1:]).T

        falls = falls_by(without)
        if len(suspects) <= _MOST_REFITS:
            # Here an item counts for so much that one step may misjudge it, and a new fit may end
            # in another valley. So a reason needs both.
            falls = np.where(falls > _LEAST_FALL, falls_by(without._replace(lacking=None)), 0)
        unexplained = ~(falls > _LEAST_FALL).any(1)
        if unexplained.any():
            falls[unexplained] = _rises_alone(
                audience.scorer, similarity, timeline, suspects, items[unexplained]
            )
        orders = np.argsort(-falls, kind="stable")[:, :count]
        pairs = zip(orders, falls, strict=True)
        return [suspects[order[fall[order] > _LEAST_FALL]] for order, fall in pairs]

    return in_parallel(explain, range(len(lists)), threads)


def _suspects(timeline: Timeline, items: Codes, similarity: Scorer) -> Codes:
    """Of a long history: the latest items, and those most like each of `items`."""
    seen = np.unique(timeline.lists.indices)
    if len(seen) <= _MOST_SUSPECTS:
        return seen
    places = _places_by_likeness(seen, items, similarity)
    if timeline.moments.any():
        places[np.searchsorted(seen, timeline.lists.indices[-_MOST_RECENT:])] = -1
    return np.asarray(seen[np.argsort(places, kind="stable")[:_MOST_SUSPECTS]])


def _places_by_likeness(seen: Codes, items: Codes, similarity: Scorer) -> Array:
    """Return each seen item's best place when they are ranked by likeness to each of `items`."""
    likeness = similarity.listed(items, CSR.of_rows(np.tile(seen, (len(items), 1))))
    return np.asarray(np.argsort(np.argsort(-likeness.reshape(len(items), -1))).min(0))


def _rises_alone(
    scorer: Scorer, similarity: Scorer, timeline: Timeline, suspects: Codes, items: Codes
) -> Array:
    """Return, for each item and suspect, how far the suspect alone lifts the item's score.

    Through hidden layers a score levels off, so of several like items none may be missed by itself.
    For other scorers the falls tell all, and every rise is zero.

    A rise is measured from the average user's score. It counts only if the whole history lifts the
    score too, and the suspect does at least `_LEAST_SHARE` of that.
    """
    rises = np.zeros((len(items), len(suspects)), np.float32)
    if scorer.is_linear or not isinstance(scorer, VectorScorer):
        return rises
    if not isinstance(scorer.fold_in, FoldIn):
        return rises
    places = _places_by_likeness(suspects, items, similarity)
    tried = np.argsort(places, kind="stable")[:_MOST_REFITS]
    history = timeline.lists.indices
    lengths = np.array([len(history), *[1] * len(tried)])
    lists = CSR.of_lengths(lengths, np.concatenate([history, suspects[tried]]))
    guests = scorer.for_cold_start(Histories.of(lists, scorer.n_items, ordered=False))
    wanted = CSR.of_rows(np.tile(items, (lists.size, 1)))
    scores = guests.listed(np.arange(lists.size, dtype=np.int32), wanted).reshape(lists.size, -1)
    lifts = scores - scorer.fold_in.average_scores(scorer, items)
    counts = (lifts[0] > _LEAST_FALL) & (lifts[1:] >= _LEAST_SHARE * lifts[0])
    rises[:, tried] = np.where(counts, lifts[1:], 0).T
    return rises


def _without_each(timeline: Timeline, suspects: Codes, n_items: int) -> Histories:
    """The whole history, and then the history less each suspect."""
    keep = timeline.lists.indices != np.append(-1, suspects)[:, None]
    places = np.nonzero(keep)[1]
    lists = CSR.of_lengths(keep.sum(1), timeline.lists.indices[places])
    seen = CSR.of_keys(lists.keys(n_items), lists.size, n_items)
    return Histories(seen, Timeline(lists, timeline.moments[places]), suspects)
