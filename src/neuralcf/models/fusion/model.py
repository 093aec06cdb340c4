"""Fusion's settings, and its fit from end to end."""

import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np

from neuralcf.arrays import Floats, Weights
from neuralcf.checks import fraction, whole
from neuralcf.data.interactions import Interactions
from neuralcf.data.own_clocks import has_own_clocks
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.fusion.features import FeatureBuilder
from neuralcf.engines.cpu.sampling import new_key
from neuralcf.engines.logistic import fit_logistic
from neuralcf.engines.scorer import Scorer
from neuralcf.event_types import Role
from neuralcf.models.accessors import clone, saved_settings
from neuralcf.models.base import Model
from neuralcf.models.fusion import features, new_items, ranker
from neuralcf.models.fusion.candidates import (
    candidate_generator,
    candidate_sources,
    needs_candidates,
)
from neuralcf.models.fusion.components.base import Component, TrainedComponent
from neuralcf.models.fusion.components.presets import PRESETS
from neuralcf.models.fusion.content import CONTENT, blended_similarity
from neuralcf.models.fusion.holdout import has_short_sessions, hold_out, learns_exposure
from neuralcf.models.fusion.parts import (
    Part,
    Parts,
    check_parts,
    component_of,
    copied_parts,
    named_parts,
    parts_to_json,
    restored_part,
    sized_part,
)
from neuralcf.models.fusion.ranker_training import (
    RankerTraining,
    collect_groups,
    equal_blend,
    select_components,
)
from neuralcf.models.fusion.ranker_updates import updated_ranker
from neuralcf.models.fusion.sizing import FINE_BITS, PART_BITS, catalogue_size
from neuralcf.models.fusion.spec import ScoringSpec
from neuralcf.models.fusion.tasks import HoldoutTask, holdout_tasks, prefix_tasks
from neuralcf.models.fusion.typed_features import signal_priors, types_with_features
from neuralcf.models.fusion.updating import updated_repeats
from neuralcf.models.settings import Setting
from neuralcf.persistence.archive import prefixed, under
from neuralcf.persistence.compression import rounded
from neuralcf.persistence.layout import require
from neuralcf.text import table
from neuralcf.training.algorithm import Algorithm, FitResult
from neuralcf.training.delta import Delta
from neuralcf.training.run import Run
from neuralcf.training.validation import Validation

if TYPE_CHECKING:
    import pandas as pd

_PARTS = Setting(
    f"What Fusion is made of, some of: {', '.join(PRESETS)}. In Python, models too.",
    check_parts,
    to_json=parts_to_json,
)
_SHORTLIST = Setting(
    "Score this many candidates a user, if there are "
    f"{ScoringSpec.items_per_candidate} times as many items.",
    whole(10),
)


class Fusion(Model):
    """The default model. It trains several parts, and learns on held-out rows how to weigh them.

    `parts` chooses them by hand, and then none is dropped. It lists names and models, as in
    `["ease", LightGCN()]`, or maps names to settings or to models. With times, `horizon` aims it at
    each user's `"next"` row, at the `"period"` to come, or at `"both"`.
    """

    parts: Annotated[Parts, _PARTS] | None = None
    horizon: Annotated[
        Literal["both", "next", "period"], Setting("What Fusion aims at, where there are times.")
    ] = "both"
    shortlist: Annotated[int, _SHORTLIST] | None = 1000
    new_item_share: Annotated[
        float, Setting("The share of slots reserved for items that have no rows yet.", fraction)
    ] = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, part in named_parts(self.parts).items():
            component_of(name, part)  # Checks the part's own settings.

    def _algorithm(self) -> "FusionAlgorithm":
        return FusionAlgorithm(clone(self, parts=copied_parts(self.parts)), ScoringSpec())

    @property
    def contributions_(self) -> "pd.DataFrame":
        """Validation NDCG@10 of each part `alone` and of the rest `without` it, and its `gain`.

        The gain is how much the loss rises without the part. `kept` says whether it is in use.
        """
        import pandas as pd

        columns = ["part", "alone", "without", "gain", "kept"]
        return pd.DataFrame(self.chosen_["contributions"], columns=columns)


class FusionAlgorithm(Algorithm[Fusion]):
    """A fit chooses the components and the `spec`, and `with_chosen` puts them in place."""

    uses_weights = True
    uses_time = True
    uses_features = True

    def __init__(self, settings: Fusion, spec: ScoringSpec) -> None:
        super().__init__(settings)
        self.spec = spec
        # Types that first come in an update mean nothing to a ranker that has learned without any.
        self.learns_from = (Role.TARGET,) if spec.score_features and not spec.uses_types else None
        self.new_item_share = settings.new_item_share

    def with_chosen(self, chosen: dict[str, Any]) -> "FusionAlgorithm":
        require(isinstance(chosen["parts"], dict), "the list of parts")
        given = named_parts(self.settings.parts)
        parts = {
            name: restored_part(given.get(name, {}), stored)
            for name, stored in chosen["parts"].items()
        }
        spec = ScoringSpec.from_json(chosen["scoring"])
        return FusionAlgorithm(clone(self.settings, parts=parts), spec)

    @cached_property
    def components(self) -> list[Component]:
        """The components that `parts` names."""
        parts = named_parts(self.settings.parts)
        return [self._component(name, part, self.spec) for name, part in parts.items()]

    def _component(self, name: str, part: Part, spec: ScoringSpec) -> Component:
        component = component_of(name, part, self.settings.random_state)
        return replace(component, learns_exposure=spec.learns_exposure)

    def fit(self, events: Interactions, run: Run) -> FitResult:
        random = self.generator("Fusion")
        own_clocks = has_own_clocks(events)
        spec = replace(
            self.spec,
            uses_types=events.kinds is not None,
            event_types=types_with_features(events),
            learns_exposure=learns_exposure(events),
            own_clocks=own_clocks,
            short_sessions=has_short_sessions(events, own_clocks),
        )
        held = hold_out(events, self.settings.horizon, spec, random)
        is_held = np.any(list(held.values()), axis=0)
        validation = Validation.cut_from(events, random, is_held, timed=True)
        tasks = {}
        if validation and spec.short_sessions:
            tasks = prefix_tasks(events, validation.rest)
        elif validation:
            tasks = holdout_tasks(events, validation.rest, held, random)
        tables, spec = features.standardised_features(events, spec)
        data = self.training_data(events)

        trained: dict[str, TrainedComponent] = {}
        for component in self._components_for(events, spec):
            name = component.name
            started = time.perf_counter()
            trained[name] = component.train(
                events, validation if tasks else None, spec, run.in_brief()
            )
            run.say(f"Fusion: trained {name} in {time.perf_counter() - started:.1f} s")
            blend = self._equal_blend(trained.values(), tables, data, spec)
            run.keep(self, blend)
        if not (validation and tasks):
            run.say("Fusion: too few users to learn from, so the parts count equally")
            return blend

        rankers, ndcg, report = self._train_rankers(trained, tasks, validation.rest, spec, run)
        run.say(f"Fusion: NDCG@10 on the held-out rows is {ndcg:.4f}")
        run.say(table(list(report[0]), [list(row.values()) for row in report]))
        run.say("(NDCG@10 of a part alone, and of the rest without it; the loss that it saves)")

        run.say("Fusion: bringing the parts up to date with the held-out rows")
        kept = [row["part"] for row in report if row["kept"]]
        trained = {
            name: one
            for name, one in trained.items()
            if name in kept or one.component.outlasts_its_scores
        }
        for name in trained:  # Each trainer's memory is freed before the next component needs more.
            trained[name] = trained[name].finished()
        weights = rounded(_weights_of(trained.values()), PART_BITS)
        weights |= rounded(tables | rankers | _repeats(events, tasks), FINE_BITS)
        scored = _scored(_components_of(trained.values()), kept, events)
        spec = features.with_scored_features(spec, scored, weights, data)
        spec = ranker.with_period_weight(spec)
        chosen = _chosen(trained.values(), spec, ndcg, report)
        if ranker.first_stage_misleads(self.with_chosen(chosen).scorer(weights, data)):
            chosen["scoring"] = replace(spec, first_stage_size=0).to_json()
        return FitResult(weights, blend.history, chosen)

    def _components_for(self, events: Interactions, spec: ScoringSpec) -> list[Component]:
        """Return the components to train on a log, each at the size that suits it."""
        parts = named_parts(self.settings.parts)
        if not parts:
            parts = {
                name: {} for name, preset in PRESETS.items() if preset.is_default_for(events, spec)
            }
        for name, preset in PRESETS.items():
            if preset.is_required_for(events):
                parts.setdefault(name, {})
        uses_candidates = needs_candidates(
            self.settings.shortlist, catalogue_size(events), self.spec
        )

        def sizes(name: str) -> dict[str, Any]:
            return PRESETS[name].size_for(events, uses_candidates)

        components = [
            self._component(name, sized_part(part, partial(sizes, name)), spec)
            for name, part in parts.items()
        ]
        for component in components:
            component.check_usable(events)
        return components

    def _equal_blend(
        self,
        trained: Collection[TrainedComponent],
        tables: Weights,
        data: TrainingData,
        spec: ScoringSpec,
    ) -> FitResult:
        """Return a model of the components as they are, in which all scores count equally."""
        weights = _weights_of(trained) | tables
        spec = features.with_scored_features(spec, _components_of(trained), weights, data)
        is_score = features.feature_owners(spec) != ""
        blend = equal_blend(is_score, self.generator("blend"), signal_priors(data, spec))
        weights |= prefixed("next", blend)
        history = [record for one in trained for record in one.history]
        return FitResult(weights, history, _chosen(trained, spec, None, []))

    def _train_rankers(
        self,
        trained: dict[str, TrainedComponent],
        tasks: dict[str, HoldoutTask],
        rest: Interactions,
        spec: ScoringSpec,
        run: Run,
    ) -> tuple[Weights, float, list[dict[str, Any]]]:
        """Return the rankers' weights, their held-out NDCG, and a row on each component.

        Every feature is computed from `rest`, so none has seen the rows that it is to predict.
        """
        components = _components_of(trained.values())
        data = self.training_data(rest)
        tables, _ = features.standardised_features(rest, spec)
        weights = _weights_of(trained.values()) | tables | _repeats(rest, tasks)
        spec = features.with_scored_features(spec, components, weights, data)
        builder = self._feature_builder(components, weights, data, spec)
        owners = features.feature_owners(spec)

        random = self.generator("heads")
        trainings = []
        for name, task in tasks.items():
            seed = new_key(random)
            groups = collect_groups(builder, task, seed, run)
            is_one_period = name == "period" and not spec.own_clocks
            training = RankerTraining(name, groups, owners, seed, run.threads, is_one_period)
            trainings.append(replace(training, priors=signal_priors(data, spec)))

        sources = candidate_sources(components, self.settings.shortlist, catalogue_size(data), spec)
        required = [
            component.name
            for component in components
            if component.name in named_parts(self.settings.parts)
            or (
                (component in sources or component.is_required_for(rest))
                and not component.outlasts_its_scores
            )
        ]
        ndcg, report = select_components(trainings, list(trained), required)
        kept = [row["part"] for row in report if row["kept"]]
        muted = [one.name for one in _scored(components, kept, rest) if one.name not in kept]
        rankers: Weights = {}
        if "item" in rest.features:
            rankers = new_items.train_rankers(trainings, builder, data, spec, random, run)
        for training in trainings:
            rankers |= prefixed(training.task_name, training.fit(kept, muted))
        if len(tasks) > 1:
            has_rows = rest.seen.lengths > 0
            returned = tasks["period"].has_held_out_row[has_rows]
            rankers["returning"] = fit_logistic(tables["user_features"][:, has_rows], returned)
        return rankers, ndcg, report

    def update(self, weights: Weights, delta: Delta, run: Run) -> Weights:
        """A ranker learns from the new rows, and then the components and the features do."""
        before = partial(self._feature_builder, self.components, weights, delta.before, self.spec)
        random = self.generator(f"update {delta.total}")
        weights = weights | updated_ranker(weights, before, delta, self.spec, random, run)

        def renew(component: Component, own: Weights) -> Weights:
            if delta.kept:
                return component.forget(own, delta, run)
            return component.update(own, delta, self.spec, run)

        weights = self._renewed(weights, delta, renew)
        if "repeats" in weights:
            weights |= updated_repeats(weights["repeats"], delta)
        return self._calibrated(weights, delta, run.threads)

    def forget(self, weights: Weights, delta: Delta, run: Run) -> Weights:
        """Every table that an update keeps current is made anew, from the rows that are left."""
        return self.update(weights, delta, run)

    def grow(self, weights: Weights, delta: Delta) -> Weights:
        weights = self._renewed(weights, delta, lambda component, own: component.grow(own, delta))
        return self._calibrated(weights, delta, threads=1)

    def _calibrated(self, weights: Weights, delta: Delta, threads: int) -> Weights:
        return new_items.calibrated(self.scorer, weights, delta, self.generator("slots"), threads)

    def _renewed(
        self, weights: Weights, delta: Delta, renew: Callable[[Component, Weights], Weights]
    ) -> Weights:
        """Return the weights with new feature tables, and each component's from `renew`."""
        tables, _ = features.standardised_features(delta.after, self.spec)
        weights = weights | tables
        for component in self.components:
            name = component.name
            renewed = renew(component, under(name, weights))
            weights = {key: one for key, one in weights.items() if not key.startswith(f"{name}.")}
            weights |= prefixed(name, renewed)
        return rounded(weights, FINE_BITS)

    def scorer(self, weights: Weights, data: TrainingData) -> Scorer:
        builder = self._feature_builder(self.components, weights, data, self.spec)
        scorer = ranker.mixture_scorer(builder, weights, data, self.spec)
        return new_items.with_new_items(scorer, weights, data, self.spec)

    def _feature_builder(
        self, components: list[Component], weights: Weights, data: TrainingData, spec: ScoringSpec
    ) -> FeatureBuilder:
        candidates = candidate_generator(components, self.settings.shortlist, weights, data, spec)
        return features.feature_builder(components, weights, data, spec, candidates)

    def embeddings_show_similarity(self, data: TrainingData) -> bool:
        return any(component.embedding_priority(data) for component in self.components)

    def similarity(self, weights: Weights, data: TrainingData) -> Scorer:
        by_log = super().similarity(weights, data)
        content = under(CONTENT, weights)
        return blended_similarity(by_log, content, data) if content else by_log

    def embeddings(self, weights: Weights, data: TrainingData, side: str) -> Floats:
        if not self.embeddings_show_similarity(data):
            return super().embeddings(weights, data, side)
        best = max(self.components, key=lambda component: component.embedding_priority(data))
        return best.algorithm.embeddings(under(best.name, weights), best.visible(data), side)

    def check(self, weights: Weights, data: TrainingData) -> None:
        for component in self.components:
            component.algorithm.check(under(component.name, weights), component.visible(data))
        features.check_features(self.components, weights, data, self.spec)
        ranker.check_rankers(weights, self.spec)
        new_items.check(weights, self.spec)


def _scored(components: list[Component], kept: list[str], events: Interactions) -> list[Component]:
    """Return the components whose features are computed. Ids without rows need some of them."""
    return [one for one in components if one.name in kept or one.is_required_for(events)]


def _components_of(trained: Collection[TrainedComponent]) -> list[Component]:
    return [one.component for one in trained]


def _weights_of(trained: Collection[TrainedComponent]) -> Weights:
    """Return the weights of all components, each under its name."""
    weights: Weights = {}
    for one in trained:
        weights |= prefixed(one.component.name, one.weights)
    return weights


def _repeats(events: Interactions, tasks: dict[str, HoldoutTask]) -> Weights:
    """Return the counts behind the repeat features, if a ranker learns from repeats."""
    has_repeats = any(task.has_repeats for task in tasks.values())
    return features.repeat_counts(events) if has_repeats else {}


def _chosen(
    trained: Collection[TrainedComponent],
    spec: ScoringSpec,
    ndcg: float | None,
    report: list[dict[str, Any]],
) -> dict[str, Any]:
    """Return what a fit has decided, as `chosen_` shows it and `with_chosen` takes it."""
    return {
        "parts": {one.name: saved_settings(one.model) for one in _components_of(trained)},
        "scoring": spec.to_json(),
        "validation": ndcg,
        "contributions": report,
    }
