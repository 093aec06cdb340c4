"""The components that score with item-to-item weights learned from the log."""

from typing import Any, ClassVar, cast

import numpy as np

from neuralcf.arrays import CSR, Weights
from neuralcf.data.ids import IdMap
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.history.examples import shuffled
from neuralcf.engines.cpu.neighbours.scoring import HistoryWeights, SparseNeighbourScorer
from neuralcf.engines.cpu.neighbours.similarities import walk_size
from neuralcf.engines.cpu.neighbours.transitions import TwoStepScorer
from neuralcf.engines.cpu.threads import in_parallel, weighted_spans
from neuralcf.engines.scorer import Scorer
from neuralcf.models.fusion.components.base import (
    LATEST,
    WHOLE_HISTORY,
    Component,
    HistoryWeightsOf,
)
from neuralcf.models.fusion.spec import ScoringSpec
from neuralcf.models.fusion.updating import is_solve_due
from neuralcf.models.neighbours import NeighbourAlgorithm
from neuralcf.persistence import layout
from neuralcf.timeline import Timeline
from neuralcf.training.delta import Delta
from neuralcf.training.run import Run

_MIN_COVERAGE = 0.75
_MIN_COVERAGE_IN_ORDER = 0.8  # `transitions` then does much of the same work, for all items.
_MAX_ITEMS_TO_SEARCH = 1000
_ROWS_PER_JOB = 1 << 18  # Bounds each thread's temporary arrays to a few megabytes.


class NeighbourComponent(Component):
    """An item-to-item model. With times, it scores the recent history as well as the whole."""

    def is_default_for(self, events: Interactions, spec: ScoringSpec) -> bool:
        """EASE adds nothing if it solves for items that have too few of the rows."""
        counts = np.sort(events.popularity)[::-1]
        covered = counts[: getattr(self.model, "max_items", None)].sum()
        least = _MIN_COVERAGE_IN_ORDER if events.has_order else _MIN_COVERAGE
        return bool(covered >= least * counts.sum())

    def searches_settings(self, events: Interactions) -> bool:
        """In a blend the first guess does as well, and each trial is a solve that is cubic."""
        return events.n_items <= _MAX_ITEMS_TO_SEARCH

    def score_names(self, recent: list[str], by_type: list[str]) -> list[str]:
        return [WHOLE_HISTORY, *recent]

    def scorer(
        self,
        score_name: str,
        weights: Weights,
        data: TrainingData,
        history_weights: HistoryWeightsOf,
        spec: ScoringSpec,
    ) -> Scorer:
        algorithm = cast(NeighbourAlgorithm[Any], self.algorithm)
        return algorithm.scorer_over(history_weights(score_name, self.roles), weights)


class EASEComponent(NeighbourComponent):
    """It can only be solved whole, so on a large log most updates leave it as it is."""

    solve_offset: ClassVar[float] = 0
    """Shifts the updates in which it is solved, so that one update seldom solves two parts."""

    def update(self, weights: Weights, delta: Delta, spec: ScoringSpec, run: Run) -> Weights:
        own = self.untyped.delta(self._visible_delta(delta))
        if is_solve_due(weights, own, self.algorithm.settings.max_items, self.solve_offset):
            return self._solved_again(weights, delta, spec, run)
        return self.grow(weights, delta)

    def _solved_again(self, weights: Weights, delta: Delta, spec: ScoringSpec, run: Run) -> Weights:
        return super().update(weights, delta, spec, run)


class ItemKNNComponent(NeighbourComponent):
    """Its sparse neighbours give the candidates. A random walk finds better ones than a cosine."""

    candidate_share = 1.0

    def score_names(self, recent: list[str], by_type: list[str]) -> list[str]:
        return [WHOLE_HISTORY, *recent, *by_type]

    def size_for(self, events: Interactions, uses_candidates: bool) -> dict[str, Any]:
        if not uses_candidates:
            return {}
        return {"weighting": "walk", "neighbours": walk_size(events.n_items)}

    def candidate_scorer(
        self, weights: Weights, history_weights: HistoryWeights, spec: ScoringSpec
    ) -> SparseNeighbourScorer:
        return SparseNeighbourScorer(history_weights, layout.unpack_sparse("similar", weights))


class NearbyComponent(EASEComponent):
    """Learns from windows of consecutive rows, so it finds what goes together in time."""

    follows_order = True
    solve_offset = 0.5

    def is_default_for(self, events: Interactions, spec: ScoringSpec) -> bool:
        return events.has_order and super().is_default_for(events, spec)

    def prepare_rows(self, events: Interactions, spec: ScoringSpec, run: Run) -> Interactions:
        return self._windows(events.timeline, events.item_ids, spec, run)

    def _windows(
        self, timeline: Timeline, item_ids: IdMap, spec: ScoringSpec, run: Run
    ) -> Interactions:
        """Cut each history into windows that overlap by half, and make each window a user."""
        histories = shuffled(timeline, self.algorithm.generator(self.name))
        window = spec.nearby_window

        def cut(users: slice) -> CSR:
            lists = histories.take(np.arange(users.start, users.stop))
            place = np.arange(len(lists.indices)) - np.repeat(lists.indptr[:-1], lists.lengths)
            begins = [(place == 0) | (place % window == shift) for shift in (0, window // 2)]
            windows = np.cumsum(np.concatenate(begins)) - 1
            keys = windows * len(item_ids) + np.tile(lists.indices, 2)
            return CSR.of_keys(keys, windows.max(initial=-1) + 1, len(item_ids))

        jobs = weighted_spans(histories.lengths, _ROWS_PER_JOB)
        seen = CSR.joined(in_parallel(cut, jobs, run.threads))
        return Interactions(seen.rows, seen.indices, IdMap(np.arange(seen.size)), item_ids)

    def searches_settings(self, events: Interactions) -> bool:
        return False  # Validation ranks for users, and this is trained on windows.

    def _solved_again(self, weights: Weights, delta: Delta, spec: ScoringSpec, run: Run) -> Weights:
        timeline = delta.after.learned(self.roles, timed=True).timeline
        return self.algorithm.fit(
            self._windows(timeline, delta.after.item_ids, spec, run), run
        ).weights

    def score_names(self, recent: list[str], by_type: list[str]) -> list[str]:
        return recent or [WHOLE_HISTORY]


class TransitionsComponent(Component):
    """Scores what follows the latest items, what lies near them, and what lies two steps away."""

    candidate_share = 0.5
    follows_order = True

    def is_default_for(self, events: Interactions, spec: ScoringSpec) -> bool:
        return events.has_order

    def size_for(self, events: Interactions, uses_candidates: bool) -> dict[str, Any]:
        return {"neighbours": min(self.algorithm.settings.neighbours, walk_size(events.n_items))}

    def score_names(self, recent: list[str], by_type: list[str]) -> list[str]:
        history = recent[0] if recent else WHOLE_HISTORY
        names = [f"{kind}.{history}" for kind in ("similar", "forward", "two_steps")]
        return [*names, f"forward.{LATEST}"] if recent else names

    def scorer(
        self,
        score_name: str,
        weights: Weights,
        data: TrainingData,
        history_weights: HistoryWeightsOf,
        spec: ScoringSpec,
    ) -> Scorer:
        kind, _, history = score_name.partition(".")
        latest = history_weights(history, self.roles)
        if kind == "two_steps":
            return self.candidate_scorer(weights, latest, spec)
        return SparseNeighbourScorer(latest, layout.unpack_sparse(kind, weights))

    def candidate_scorer(
        self, weights: Weights, history_weights: HistoryWeights, spec: ScoringSpec
    ) -> SparseNeighbourScorer:
        similar = layout.unpack_sparse("similar", weights)
        return TwoStepScorer(history_weights, similar, spec.first_step_width)
