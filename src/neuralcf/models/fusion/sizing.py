"""How much training and precision the components get, which bounds a fit's time and its file."""

import math

from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import Log

MIN_EPOCHS = 4
"""With fewer, embeddings have hardly left their random start."""
PART_BITS = 6
"""The significant bits that a fit leaves to the components' weights.

A score then moves by about a fortieth of the spread among a user's best hundred.
"""
FINE_BITS = 11
"""Those of the rankers and features, and of all that an update changes: its steps are small."""
# Up to about the size of MovieLens-1M, training in full is quick enough.
_FULL_EFFORT_PAIRS = 1_000_000
_MAX_SMALL_ROWS = 50_000


def effort_for(events: Interactions) -> float:
    """Return the share of the usual epochs. The work then grows with the cube root of the pairs."""
    return min(1.0, math.pow(_FULL_EFFORT_PAIRS / len(events.seen.indices), 2 / 3))


def catalogue_size(log: Log) -> int:
    """Return the number of items, with those of a table that join the model once it is fitted."""
    return log.n_items + (log.features["item"].ids_to_come if "item" in log.features else 0)


def epochs_for(events: Interactions, usual: int) -> int:
    """Return the usual number of epochs, or on a large log fewer."""
    return min(usual, max(MIN_EPOCHS, math.ceil(usual * effort_for(events))))


def is_small(events: Interactions) -> bool:
    """Whether parts can afford to stop early, and then to start over on all rows."""
    return len(events) < _MAX_SMALL_ROWS
