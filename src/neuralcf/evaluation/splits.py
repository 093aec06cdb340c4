"""Cutting a log into rows to learn from and rows to test on."""

import warnings
from typing import Any

import numpy as np

from neuralcf.checks import whole
from neuralcf.data.clock import instant
from neuralcf.data.interactions import Interactions
from neuralcf.data.splits import newest_pairs
from neuralcf.errors import DataError, NeuralCFWarning
from neuralcf.io import read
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
