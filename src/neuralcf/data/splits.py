"""Finding each user's newest rows, which splits and validation hold out."""

import numpy as np

from neuralcf.arrays import Array
from neuralcf.data.interactions import Interactions


def newest_rows(
    events: Interactions, random: np.random.Generator, among: Array | None = None
) -> Array:
    """Return each user's newest row, or -1. If `among` marks rows, only those count."""
    lists, newest = events.by_user, np.full(events.n_users, -1)
    marks = np.ones(len(events), bool) if among is None else among
    if (times := events.times) is not None:
        times, lengths = np.where(marks, times, times.min()), lists.lengths[lists.lengths > 0]
        latest = np.maximum.reduceat(times, np.cumsum(lengths) - lengths)
        marks = marks & (times == np.repeat(latest, lengths))
        del times
    rows = np.flatnonzero(marks)
    if not np.diff(events.users[rows]).all():
        # Of tied rows, the last in a shuffle of all rows wins. A seed's split must never change.
        numbers = np.arange(1, len(events) + 1, dtype=np.min_scalar_type(max(len(events), 2**31)))
        random.shuffle(np.multiply(numbers, marks, out=numbers))
        rows = numbers[numbers > 0] - 1
    np.put(newest, events.users[rows], rows)
    return newest


def newest_pairs(events: Interactions, random: np.random.Generator) -> Array:
    """Mark the rows of each user's newest item, for users with more than one item."""
    (starts, items), lengths = events.by_user, events.by_user.lengths
    has_several = items.take(starts[:-1], mode="clip") != items[starts[1:] - 1]
    newest = np.where(has_several, items[newest_rows(events, random)], -1)
    return np.asarray(items == np.repeat(newest, lengths))
