"""Which parts a log gets, and settings that keep their time and memory in bounds on a large one."""

import math
from typing import Any

from neuralcf.data.interactions import Interactions
from neuralcf.engines.cpu.history.trainer import examples_of
from neuralcf.engines.cpu.neighbours.similarities import walk_size
from neuralcf.models.history import History
from neuralcf.models.ials import IALS
from neuralcf.models.item_knn import ItemKNN
from neuralcf.training.algorithm import Algorithm

_FULL_EFFORT_PAIRS, _FEWEST_EPOCHS = 1_000_000, 4
_EFFORT_FOR_MF = 0.15  # With less, it would either learn little or take longer than all the rest.
_MOST_WEIGHTS, _FEWEST_FACTORS = 60_000_000, 64


def effort_for(events: Interactions) -> float:
    """The share of the usual epochs. The work then grows with the cube root of the pairs."""
    return min(1.0, math.pow(_FULL_EFFORT_PAIRS / len(events.seen.indices), 2 / 3))


def usual_parts(events: Interactions) -> list[str]:
    mf = ["mf"] * (effort_for(events) >= _EFFORT_FOR_MF)
    return ["ease", "itemknn", *["nearby"] * events.has_order, "ials", *mf, "history"]


def sized(algorithm: Algorithm[Any], events: Interactions, is_shortlisted: bool) -> dict[str, Any]:
    usual = algorithm.settings
    if isinstance(usual, ItemKNN) and is_shortlisted:
        return {"weighting": "walk", "neighbours": walk_size(events.n_items)}
    if not algorithm.is_iterative:
        return {}
    wanted = usual.epochs * effort_for(events)
    settings = {"epochs": min(usual.epochs, max(_FEWEST_EPOCHS, math.ceil(wanted)))}
    if isinstance(usual, History) and wanted < _FEWEST_EPOCHS:
        each = examples_of(events.timeline, events.has_order, usual.examples).mean()
        settings["examples"] = max(1, math.ceil(each * wanted / _FEWEST_EPOCHS))
    if isinstance(usual, IALS):
        fitting = _MOST_WEIGHTS // (events.n_users + events.n_items) // 32 * 32
        settings["factors"] = min(max(_FEWEST_FACTORS, fitting), usual.factors)
    return settings
