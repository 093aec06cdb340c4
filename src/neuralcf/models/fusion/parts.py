"""The models that Fusion is made of: how each is set, trained, brought up to date and asked."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from neuralcf.arrays import CSR, Weights
from neuralcf.data.ids import IdMap
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.history.kernels import shuffled
from neuralcf.engines.cpu.neighbours.scoring import HistoryWeights
from neuralcf.engines.cpu.threads import in_parallel, weighted_spans
from neuralcf.engines.scorer import Scorer
from neuralcf.models.base import Model
from neuralcf.models.ease import EASE
from neuralcf.models.fusion.sizing import effort_for
from neuralcf.models.history import History
from neuralcf.models.ials import IALS
from neuralcf.models.item_knn import ItemKNN
from neuralcf.models.mf import MF
from neuralcf.models.neighbours import NeighbourAlgorithm
from neuralcf.models.neumf import NeuMF
from neuralcf.training.algorithm import Algorithm
from neuralcf.training.delta import Delta
from neuralcf.training.epochs import train_to_best_epoch
from neuralcf.training.feature_tables import bare
from neuralcf.training.run import Record, Run
from neuralcf.training.validation import Validation

_EASE = EASE(dropout=0.33, user_damping=0.5, max_items=6_000)
USUAL: dict[str, Model] = {
    "ease": _EASE,
    "itemknn": ItemKNN(),
    "nearby": _EASE,
    "ials": IALS(factors=192, epochs=6, popularity_exponent=None),
    "mf": MF(batch_size=1024, learning_rate=0.003, epochs=15, patience=2),
    "history": History(epochs=20),
    "neumf": NeuMF(),
    "features": MF(epochs=10, patience=2),
}
"""Each part as Fusion sets it. The epochs are capped to bound the time of a fit."""
RECENT_DECAYS = (0.5, 0.9)
_STRETCH = 20
_EFFORT_FOR_SEARCHES = 0.5
_CHEAP_ROWS = 100_000  # Below this, starting over costs next to nothing.
_ROWS_A_JOB = 1 << 18


def known_to(name: str, data: TrainingData) -> TrainingData:
    """Only the part called "features" is told of them."""
    return replace(data, features={}) if data.features and name != "features" else data


def score_count(name: str, model: Algorithm[Any], data: TrainingData) -> int:
    """With times, a neighbour model also scores recent histories; `nearby` scores only those."""
    if data.times is None or not isinstance(model, NeighbourAlgorithm):
        return 1
    return len(RECENT_DECAYS) + (name != "nearby")


def scorers_of(
    name: str,
    model: Algorithm[Any],
    weights: Weights,
    data: TrainingData,
    history_weights: list[HistoryWeights],
) -> list[Scorer]:
    """`voters` are the whole histories and then, with times, the recent ones."""
    if not isinstance(model, NeighbourAlgorithm):
        return [model.scorer(weights, known_to(name, data))]
    return [
        model.scorer_over(rows, weights)
        for rows in history_weights[-score_count(name, model, data) :]
    ]


@dataclass(frozen=True)
class Trained:
    """A part that has learned from all but the held-out rows."""

    model: Algorithm[Any]
    weights: Weights
    history: list[Record]
    finish: Callable[[], Weights] | None
    """Learns the held-out rows too."""

    def finished(self) -> "Trained":
        return replace(self, weights=self.finish(), finish=None) if self.finish else self


def train(
    name: str, model: Algorithm[Any], events: Interactions, validation: Validation | None, run: Run
) -> Trained:
    if name != "features" and events.features:
        events, validation = bare(events), copy(validation)
        if validation:
            validation.rest = bare(validation.rest)
    # Validation ranks for users, and `nearby` is trained on stretches. On a large log, a search
    # for iALS's settings would take longer than all of its training.
    searches = name != "nearby" and (name != "ials" or effort_for(events) > _EFFORT_FOR_SEARCHES)
    model = model.with_settings(**model.resolve(events, validation if searches else None, run))
    if model.is_iterative:
        rest = validation.rest if validation and model.settings.patience is None else events
        loop = train_to_best_epoch(model, rest, validation, run)

        def close() -> Weights:
            if validation:
                loop.close(events, afresh=len(events) < _CHEAP_ROWS)
            return loop.weights

        return Trained(model, loop.weights, loop.history, close)

    def fit(rows: Interactions) -> Weights:
        rows = _stretches(rows, model.generator(name), run) if name == "nearby" else rows
        return model.fit(rows, run).weights

    weights = fit(validation.rest if validation else events)
    return Trained(model, weights, [], partial(fit, events) if validation else None)


def change_for(name: str, delta: Delta) -> Delta:
    return delta.bare() if delta.after.features and name != "features" else delta


def update(name: str, model: Algorithm[Any], weights: Weights, delta: Delta, run: Run) -> Weights:
    if name == "nearby":
        return model.fit(_stretches(delta.events, model.generator(name), run), run).weights
    return model.update(weights, delta, run)


def _stretches(events: Interactions, random: np.random.Generator, run: Run) -> Interactions:
    """Overlapping runs of each user's rows, each as a user: what goes together in time."""
    everyone = shuffled(events.timeline, random)

    def cut(users: slice) -> CSR:
        lists = everyone.take(np.arange(users.start, users.stop))
        place = np.arange(len(lists.indices)) - np.repeat(lists.indptr[:-1], lists.lengths)
        begins = [(place == 0) | (place % _STRETCH == shift) for shift in (0, _STRETCH // 2)]
        runs = np.cumsum(np.concatenate(begins)) - 1
        keys = runs * events.n_items + np.tile(lists.indices, 2)
        return CSR.of_keys(keys, runs.max(initial=-1) + 1, events.n_items)

    seen = CSR.joined(in_parallel(cut, weighted_spans(everyone.lengths, _ROWS_A_JOB), run.threads))
    return Interactions(seen.rows, seen.indices, IdMap(np.arange(seen.size)), events.item_ids)
