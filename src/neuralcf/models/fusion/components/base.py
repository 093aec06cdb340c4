"""The protocol of a component of Fusion. Its defaults suit any model."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

from neuralcf.arrays import Weights
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.neighbours.scoring import HistoryWeights, SparseNeighbourScorer
from neuralcf.engines.scorer import Scorer
from neuralcf.event_types import Role
from neuralcf.models.accessors import algorithm_of, clone
from neuralcf.models.base import Model
from neuralcf.models.fusion.sizing import epochs_for, is_small
from neuralcf.models.fusion.spec import ScoringSpec
from neuralcf.training.algorithm import Algorithm
from neuralcf.training.delta import Delta
from neuralcf.training.epochs import train_to_best_epoch
from neuralcf.training.feature_tables import bare
from neuralcf.training.run import Record, Run
from neuralcf.training.untyped import Untyped
from neuralcf.training.validation import Validation

WHOLE_HISTORY = "score"
"""The name of a component's plain score, and of the history weights that count all items alike."""
LATEST = "latest"
"""The name of the history weights that count only the last row."""
HistoryWeightsOf = Callable[[str, tuple[Role, ...]], HistoryWeights]
"""Gives the history weights of some name, over the rows that have these roles."""


@dataclass(frozen=True)
class Component:
    """A model as a part of Fusion. Its weights are stored under its name."""

    name: str
    model: Model
    learns_exposure: bool = False
    """As `ScoringSpec.learns_exposure`."""

    candidate_share: ClassVar[float] = 0
    """How many candidates its `candidate_scorer` gives, as a share of `shortlist`."""
    uses_side_features: ClassVar[bool] = False
    """It is given the features of users, items and context."""
    predicts_opinions: ClassVar[bool] = False
    """Its score is above 0 for a like and below it for a dislike, and lists avoid the latter."""
    follows_order: ClassVar[bool] = False
    """It predicts what someone meets next, for which a disliked item tells as much as any."""
    outlasts_its_scores: ClassVar[bool] = False
    """It stays in the model even if its scores add nothing, since it has other uses."""

    @cached_property
    def algorithm(self) -> Algorithm[Any]:
        return algorithm_of(self.model)

    @cached_property
    def untyped(self) -> Untyped:
        """Its algorithm, as one that is shown only the types of event that it learns from."""
        return Untyped(
            self.algorithm, tuple(Role) if self.follows_order and self.learns_exposure else None
        )

    @property
    def roles(self) -> tuple[Role, ...]:
        """The roles of the rows that it learns from."""
        return tuple(self.untyped.roles or Role)

    def with_settings(self, **changes: Any) -> Self:
        """Return the component with some of its model's settings changed."""
        return replace(self, model=clone(self.model, **changes))

    # Which logs get it, and at what size.

    def is_default_for(self, events: Interactions, spec: ScoringSpec) -> bool:
        """Whether a Fusion with no `parts` tries it on this log."""
        return False

    def is_required_for(self, events: Interactions) -> bool:
        """Whether this log gets it whatever `parts` says, and however little it adds."""
        return False

    def check_usable(self, events: Interactions) -> None:
        """Raise an error if it cannot learn from this log. Called before any component trains."""

    def size_for(self, events: Interactions, uses_candidates: bool) -> dict[str, Any]:
        """Return the settings that bound its time and memory on this log."""
        if not self.algorithm.is_iterative:
            return {}
        return {"epochs": epochs_for(events, self.algorithm.settings.epochs)}

    # Training.

    def prepare_rows(self, events: Interactions, spec: ScoringSpec, run: Run) -> Interactions:
        """Return the rows to give to the model's `fit`. Training in epochs does not use it."""
        return events

    def searches_settings(self, events: Interactions) -> bool:
        """Whether the settings that were left open are searched on the held-out rows."""
        return True

    def closing_epochs(self, validation: Validation | None) -> int:
        """Return for how many more epochs it learns all rows, once the rankers are trained."""
        return 1

    def train(
        self, events: Interactions, validation: Validation | None, spec: ScoringSpec, run: Run
    ) -> "TrainedComponent":
        """Choose the open settings, and learn from all but the held-out rows."""
        events = self._visible_rows(events)
        if validation:
            validation = copy(validation)
            validation.rest = self._visible_rows(validation.rest)
        searched_on = validation if self.searches_settings(events) else None
        resolved = self.with_settings(**self.algorithm.resolve(events, searched_on, run))
        if resolved.algorithm.is_iterative:
            return resolved._train_in_epochs(events, validation, run)
        if validation is None:
            return resolved._fit(events, spec, run)
        trained = resolved._fit(validation.rest, spec, run)
        return replace(trained, learn_held_out=partial(resolved._fit, events, spec, run))

    def _visible_rows(self, events: Interactions) -> Interactions:
        events = self.untyped.rows(events)
        return events if self.uses_side_features else bare(events)

    def _fit(self, events: Interactions, spec: ScoringSpec, run: Run) -> "TrainedComponent":
        result = self.algorithm.fit(self.prepare_rows(events, spec, run), run)
        chosen = replace(self, model=self.algorithm.with_chosen(result.chosen).settings)
        return TrainedComponent(chosen, result.weights, result.history)

    def _train_in_epochs(
        self, events: Interactions, validation: Validation | None, run: Run
    ) -> "TrainedComponent":
        stops_early = self.algorithm.settings.patience is not None
        rows = validation.rest if validation and not stops_early else events
        loop = train_to_best_epoch(self.algorithm, rows, validation, run)

        def learn_held_out() -> TrainedComponent:
            loop.close(events, is_small(events), self.closing_epochs(validation))
            return TrainedComponent(self, loop.weights, loop.history)

        return TrainedComponent(
            self, loop.weights, loop.history, learn_held_out if validation else None
        )

    def update(self, weights: Weights, delta: Delta, spec: ScoringSpec, run: Run) -> Weights:
        """Return the weights after new rows."""
        return self.untyped.update(weights, self._visible_delta(delta), run)

    def grow(self, weights: Weights, delta: Delta) -> Weights:
        """Return the weights with room for new ids."""
        return self.algorithm.grow(weights, self.untyped.delta(self._visible_delta(delta)))

    def forget(self, weights: Weights, delta: Delta, run: Run) -> Weights:
        """Return the weights without the users and items that `delta` removes."""
        return self.untyped.update(weights, self._visible_delta(delta), run)

    def _visible_delta(self, delta: Delta) -> Delta:
        return delta.bare if delta.after.features and not self.uses_side_features else delta

    # Scoring.

    def visible(self, data: TrainingData) -> TrainingData:
        """Return as much of the training data as its model was trained with."""
        return self.untyped.visible(self._with_its_features(data))

    def _with_its_features(self, data: TrainingData) -> TrainingData:
        return data if self.uses_side_features else data.without_features

    def score_names(self, recent: list[str], by_type: list[str]) -> list[str]:
        """Return the names of its features. The arguments name the ways to weight a history."""
        return [WHOLE_HISTORY]

    def scorer(
        self,
        score_name: str,
        weights: Weights,
        data: TrainingData,
        history_weights: HistoryWeightsOf,
        spec: ScoringSpec,
    ) -> Scorer:
        """Return what computes one of the features that `score_names` lists."""
        return self.untyped.scorer(weights, self._with_its_features(data))

    def candidate_scorer(
        self, weights: Weights, history_weights: HistoryWeights, spec: ScoringSpec
    ) -> SparseNeighbourScorer:
        """Return the scorer whose best items are candidates."""
        raise NotImplementedError

    def embedding_priority(self, data: TrainingData) -> int:
        """Return how well its embeddings show similarity. Fusion's are the best above 0."""
        return 0


@dataclass(frozen=True)
class TrainedComponent:
    """A component with the settings that it chose, and what it has learned so far."""

    component: Component
    weights: Weights
    history: list[Record]
    learn_held_out: Callable[[], "TrainedComponent"] | None = None

    def finished(self) -> "TrainedComponent":
        """Return the component after it has learned the held-out rows too."""
        return self.learn_held_out() if self.learn_held_out else self
