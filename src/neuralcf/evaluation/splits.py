"""Splitting a log into training rows and test rows."""

import warnings
from typing import Any

import numpy as np

from neuralcf.arguments import documented
from neuralcf.checks import whole
from neuralcf.data.clock import instant
from neuralcf.data.interactions import Interactions
from neuralcf.data.splits import newest_pairs
from neuralcf.errors import DataError, NeuralCFWarning
from neuralcf.io import read
from neuralcf.text import counted


@documented()
def leave_one_out(data: Any, *, random_state: int = 0) -> tuple[Interactions, Interactions]:
    """Hold out each user's newest item. Returns the training rows and the test rows.

    The seed breaks ties in time, and picks the item if the log has no times. Every row of the
    held-out pair goes to the test side. A user with only one item stays in training.
    """
    events = read(data)
    held = newest_pairs(events, np.random.default_rng(whole(0)("random_state", random_state)))
    if not held.any():
        raise DataError("no user has two different items, so there is nothing to hold out")
    return events.select(~held), events.select(held)


@documented(
    at='The first moment of the test rows: a date such as "2024-06-01", or a number if the '
    "log's times are numbers.",
    keep_repeats="Keep or drop the test rows whose pair is also in training. By default they "
    "are kept, and a warning counts them.",
)
def split_by_time(
    data: Any, at: Any, *, keep_repeats: bool | None = None
) -> tuple[Interactions, Interactions]:
    """Return the rows before `at` for training, and the rows from then on for testing."""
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
