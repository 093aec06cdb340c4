"""Why an item is in a list: the items of the history without which its score falls most."""

import numpy as np

from neuralcf.arrays import Array, Codes, Lists
from neuralcf.engines.cpu.threads import in_parallel
from neuralcf.engines.scorer import Scorer
from neuralcf.models.answers import Audience
from neuralcf.timeline import Histories, Timeline

_MOST_SUSPECTS, _MOST_RECENT = 48, 8
_LEAST_FALL, _MOST_REFITS = 1e-5, 10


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
        wanted = Lists.of_rows(np.tile(items, (len(guests), 1)))

        def falls_by(histories: Histories) -> Array:
            scores = audience.scorer.for_guests(histories).listed(guests, wanted)
            return np.asarray(scores[: len(items)] - scores.reshape(len(guests), -1)[1:]).T

        falls = falls_by(without)
        if len(suspects) <= _MOST_REFITS:
            # Here an item counts for so much that one step may misjudge it, and a new fit may end
            # in another valley. So a reason needs both.
            falls = np.where(falls > _LEAST_FALL, falls_by(without._replace(lacking=None)), 0)
        orders = np.argsort(-falls, kind="stable")[:, :count]
        pairs = zip(orders, falls, strict=True)
        return [suspects[order[fall[order] > _LEAST_FALL]] for order, fall in pairs]

    return in_parallel(explain, range(len(lists)), threads)


def _suspects(timeline: Timeline, items: Codes, similarity: Scorer) -> Codes:
    """Of a long history: the latest items, and those most like each of `items`."""
    seen = np.unique(timeline.lists.codes)
    if len(seen) <= _MOST_SUSPECTS:
        return seen
    likeness = similarity.listed(items, Lists.of_rows(np.tile(seen, (len(items), 1))))
    places = np.argsort(np.argsort(-likeness.reshape(len(items), -1))).min(0)
    if timeline.moments.any():
        places[np.searchsorted(seen, timeline.lists.codes[-_MOST_RECENT:])] = -1
    return np.asarray(seen[np.argsort(places, kind="stable")[:_MOST_SUSPECTS]])


def _without_each(timeline: Timeline, suspects: Codes, n_items: int) -> Histories:
    """The whole history, and then the history less each suspect."""
    keep = timeline.lists.codes != np.append(-1, suspects)[:, None]
    places = np.nonzero(keep)[1]
    lists = Lists.of_lengths(keep.sum(1), timeline.lists.codes[places])
    seen = Lists.of_keys(lists.keys(n_items), lists.size, n_items)
    return Histories(seen, Timeline(lists, timeline.moments[places]), suspects)
