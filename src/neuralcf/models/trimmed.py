"""Asking and updating a model that has learned from a log without most of its crawlers' rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from neuralcf.arrays import Floats, Weights
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import FitResult, TrainingData
from neuralcf.engines.padded import PaddedScorer, PaddedSimilarity
from neuralcf.engines.scorer import Scorer
from neuralcf.models.base import Model
from neuralcf.persistence.layout import require
from neuralcf.training.crawlers import (
    CRAWLERS,
    Crawlers,
    find_crawlers,
    move_unlearned_items_last,
    own_weights,
)
from neuralcf.training.delta import Delta
from neuralcf.training.feature_tables import Tables
from neuralcf.training.run import Run


class Trimmed(Model):
    """Stands in for `model` where weights are used, and shows it only the rows that it learned.

    The answers cover the whole catalogue. Items that only crawlers have rank last.
    """

    def __init__(self, model: Model) -> None:
        self.model = model

    def saved_settings(self) -> dict[str, Any]:
        return self.model.saved_settings()

    def learn(self, events: Interactions, run: Run) -> FitResult:
        return self.model.learn(events, run)

    def make_scorer(self, weights: Weights, known: TrainingData) -> Scorer:
        crawlers = Crawlers.stored_in(weights, known)
        scorer = self.model.make_scorer(own_weights(weights), crawlers.trim_data(known))
        if crawlers.n_items == known.n_items and not scorer.uses_candidates:
            return scorer
        return PaddedScorer(scorer, known.n_items, crawlers.users)

    def make_similarity(self, weights: Weights, known: TrainingData) -> Scorer:
        scorer = self.model.make_similarity(*trimmed(weights, known))
        return PaddedSimilarity(scorer, known.n_items)

    def vectors(self, weights: Weights, known: TrainingData, side: str) -> Floats:
        vectors = self.model.vectors(*trimmed(weights, known), side)
        missing = known.n_items - len(vectors) if side == "item" else 0
        return np.pad(vectors, [(0, missing), (0, 0)])

    def check_weights(self, weights: Weights, known: TrainingData) -> None:
        weights, known = trimmed(weights, known)
        for lists in known.seen, known.histories.timeline.lists:
            require(lists.indices.max() < known.n_items, CRAWLERS)
        self.model.check_weights(weights, known)


def trimmed(weights: Weights, known: TrainingData) -> tuple[Weights, TrainingData]:
    """Return a model's own weights, and what it knows of the rows that they were learned from."""
    return own_weights(weights), Crawlers.stored_in(weights, known).trim_data(known)


def apply_change(
    model: Model, learned: FitResult, change: Delta, tables: Tables, run: Run
) -> tuple[TrainingData, FitResult]:
    """Have a settled model learn the new rows or, if there are none, make room for the new ids.

    Of a crawler's rows it learns a sample, as in a fit. A crawler stays one until the next fit.
    """
    model = model.model if isinstance(model, Trimmed) else model
    old = Crawlers.stored_in(learned.weights, change.before)
    crawlers = old
    if change.rows:
        crawlers = find_crawlers(change.after.seen, change.after.n_items, known_crawlers=old.users)
    known = change.after
    if crawlers:
        # An item that has weights keeps them, and one with features needs no rows to get some.
        wanted = np.arange(old.n_items)
        if "item" in tables:
            wanted = np.append(wanted, known.item_ids.encode(tables["item"].ids.values))
        events, crawlers = move_unlearned_items_last(change.events, crawlers, wanted)
        known = _renumbered(known, events)
        change = _trimmed_change(change, old.trim_data(change.before), known, events, crawlers)
    weights = own_weights(learned.weights)
    weights = model.relearn(weights, change, run) if change.rows else model.grown(weights, change)
    return known, crawlers.add_to(replace(learned, weights=weights))


def _renumbered(known: TrainingData, events: Interactions) -> TrainingData:
    """Return `known` under the item codes of `events`, which has the same rows."""
    moved = TrainingData.of(events, timed=True, weighed=True)
    names = "item_ids", "item_names", "features", "seen", "times", "confidences"
    return replace(known, **{name: getattr(moved, name) for name in names})


def _trimmed_change(
    change: Delta,
    before: TrainingData,
    after: TrainingData,
    events: Interactions,
    crawlers: Crawlers,
) -> Delta:
    """Return the change to the rows that are learned from. `events` is the renumbered whole log.

    A crawler's new rows may all be left out, and yet alter its sample, so all of that is new.
    """
    rows = crawlers.trim_rows(events)
    users = np.searchsorted(change.events.seen.indptr, change.fresh, "right") - 1
    old_codes, places = np.unique(change.events.seen.indices[change.fresh], return_inverse=True)
    items = events.item_ids.encode(change.events.item_ids.values[old_codes])[places]
    is_crawler = np.isin(users, crawlers.users)
    ordinary = rows.seen.find(users[~is_crawler], items[~is_crawler], events.n_items)
    sampled = np.arange(0)
    for user in np.unique(users[is_crawler]):
        sampled = np.append(sampled, np.arange(*rows.seen.indptr[user : user + 2]))
    fresh = np.union1d(ordinary, sampled)
    count = min(change.rows, int(np.isin(rows.pairs, fresh).sum()))
    after = crawlers.trim_data(after)
    return replace(change, before=before, after=after, events=rows, fresh=fresh, rows=count)
