"""Cutting a log into rows to learn from and rows to test on."""

import warnings
from typing import Any

import numpy as np

from neuralcf.arrays import Array
from neuralcf.checks import whole
from neuralcf.data.interactions import Interactions
from neuralcf.data.reading import read
from neuralcf.data.times import instant
from neuralcf.engines.cpu.shuffle import shuffle
from neuralcf.errors import DataError, NeuralCFWarning
from neuralcf.text import counted


def leave_one_out(data: Any, *, random_state: int = 0) -> tuple[Interactions, Interactions]:
    """Hold out each user's newest item. Returns the training rows and the test rows.

    Ties in time, and logs without times, fall by the seed. Every row of the held-out pair goes to
    the test side. A user with only one item stays in training.
    """
    events = read(data)
    held = newest_pairs(events, np.random.default_rng(whole(0)("random_state", random_state)))
    if not held.any():
        raise DataError("no user has two different items, so there is nothing to hold out")
    return events.select(~held), events.select(held)


def split_by_time(
    data: Any, at: Any, *, keep_repeats: bool | None = None
) -> tuple[Interactions, Interactions]:
    """Train on the rows before `at`, and test on the rows from then on.

    A test row may repeat a training pair. `keep_repeats` keeps such rows or drops them; unless it
    is given, they are kept and a warning counts them.
    """
    events = read(data)
    if events.times is None:
        raise DataError("these rows have no times: name the time column, or leave one out instead")
    early = events.times < instant(at, events.times)
    if early.all() or not early.any():
        first, last = events.times.min(), events.times.max()
        raise DataError(f"the rows run from {first} to {last}: cut between those, not at {at}")
    repeats = ~early & early[events.starts_pair][events.pairs]
    late = ~early & ~repeats if keep_repeats is False else ~early
    if not late.any():
        raise DataError(f"every row from {at} on repeats an earlier one: keep the repeats")
    if keep_repeats is None and repeats.any():
        message = (
            f"{counted(int(repeats.sum()), 'test row')} with a pair that is also in training. "
            "Evaluation scores such repeats only when seen items are included."
        )
        warnings.warn(message, NeuralCFWarning, stacklevel=2)
    return events.select(early), events.select(late)


def newest_rows(
    events: Interactions, random: np.random.Generator, among: Array | None = None
) -> Array:
    """Each user's newest row, or -1. `among` may mark the older rows, to look only at those."""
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
        shuffle(np.multiply(numbers, marks, out=numbers), random)
        rows = numbers[numbers > 0] - 1
    np.put(newest, events.users[rows], rows)
    return newest


def newest_pairs(events: Interactions, random: np.random.Generator) -> Array:
    """Mark the rows of each user's newest item, for users with more than one item."""
    (starts, items), lengths = events.by_user, events.by_user.lengths
    has_several = items.take(starts[:-1], mode="clip") != items[starts[1:] - 1]
    newest = np.where(has_several, items[newest_rows(events, random)], -1)
    return np.asarray(items == np.repeat(newest, lengths))
