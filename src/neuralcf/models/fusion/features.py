"""The ranker's inputs, by name: the components' scores, and features of pairs, items and users.

To add a feature, add an entry to what `_item_features`, `_user_features` or `_pair_features`
returns, and put its constants in `ScoringSpec`. New fits then use it. A saved model goes on using
the features that its spec names.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from neuralcf.arrays import CSR, Array, Floats, Weights, bincount, popularity
from neuralcf.data.interactions import Interactions
from neuralcf.data.own_clocks import counted_back
from neuralcf.data.training_data import Log, TrainingData
from neuralcf.engines.cpu.content.stand_ins import WithStandIns
from neuralcf.engines.cpu.fusion.feature_set import FeatureSet
from neuralcf.engines.cpu.fusion.features import Aversion, ColdFallback, FeatureBuilder
from neuralcf.engines.cpu.neighbours.scoring import (
    HistoryWeights,
    RowCountScorer,
    SparseNeighbourScorer,
)
from neuralcf.engines.cpu.neighbours.weighting import Weighting
from neuralcf.engines.cpu.ranking.candidates import CandidateGenerator
from neuralcf.engines.cpu.ranking.linear_fold_in import with_linear_fold_in
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.cpu.threads import once
from neuralcf.engines.scorer import Scorer
from neuralcf.errors import ModelFileError
from neuralcf.event_types import Role
from neuralcf.models.fusion import typed_features
from neuralcf.models.fusion.components.base import LATEST, WHOLE_HISTORY, Component
from neuralcf.models.fusion.content import CONTENT, STAND_INS
from neuralcf.models.fusion.spec import ScoringSpec
from neuralcf.persistence.archive import under
from neuralcf.persistence.layout import require, require_floats
from neuralcf.timeline import Histories

Columns = dict[str, Array]


def _item_features(events: Log, ages: Array | None, spec: ScoringSpec) -> Columns:
    """Return each feature's value for every item. `ages` are those of `_row_ages`."""
    seen = events.seen
    n_items = events.n_items
    n_users = popularity(seen, n_items)
    activity = np.log1p(seen.lengths)
    activity_sums = bincount(
        seen.indices, n_items, np.repeat(activity.astype(np.float32), seen.lengths)
    )
    features = {
        "item_log_popularity": np.log1p(n_users),
        # With one average user added, for the items that have none.
        "item_mean_user_activity": (activity_sums + activity.mean()) / (n_users + 1),
    }
    if ages is not None:
        prior = spec.count_prior
        items = events.timeline.lists.indices
        n_rows = bincount(items, n_items)
        for span in spec.trend_spans:
            lately = bincount(items, n_items, np.exp(ages / np.float32(-span))) / span
            features[f"item_trend_{span}"] = np.log((lately + prior) / (n_rows + prior))
        features["item_repeat_rate"] = np.log((n_rows + prior) / (n_users + prior))
    return features | typed_features.item_features(events.timeline, n_items, spec)


def _user_features(events: Log, ages: Array | None, spec: ScoringSpec) -> Columns:
    """Return each feature's value for every user. `ages` are those of `_row_ages`."""
    log_popularity = np.log1p(popularity(events.seen, events.n_items))
    features = _history_features(Histories(events.seen, events.timeline), log_popularity, spec)
    if ages is not None and not spec.short_sessions:  # A new session has none of these.
        lists = events.timeline.lists
        ends = lists.indptr[1:]
        absence = np.where(lists.lengths > 0, ages[ends - 1], 1)
        basket_starts = events.timeline.ties()
        last_basket = ends - basket_starts[np.searchsorted(basket_starts, ends) - 1]
        features["user_absence"] = np.log(absence + spec.absence_offset)
        features["user_last_basket_size"] = np.log(np.maximum(last_basket, 1))
    return features


def _history_features(histories: Histories, log_popularity: Array, spec: ScoringSpec) -> Columns:
    """Return the user features that need only a history, which cold-start users have too."""
    seen, timeline, _ = histories
    popularity_sums = bincount(seen.rows, seen.size, log_popularity[seen.indices])
    lengths = seen.lengths
    features = {
        "user_activity": np.log1p(lengths),
        "user_mean_log_popularity": popularity_sums / np.maximum(lengths, 1),
        "user_rows_per_item": np.log((timeline.lists.lengths + 1) / (lengths + 1)),
        **typed_features.user_features(timeline, len(log_popularity), spec),
    }
    if spec.short_sessions:  # It tells the ranker how much the log can know of what comes next.
        last_items = np.append(0, timeline.lists.indices)[timeline.lists.indptr[1:]]
        features["user_last_log_popularity"] = log_popularity[last_items] * (lengths > 0)
    return features


def _pair_features(
    weights: Weights, data: TrainingData, spec: ScoringSpec
) -> dict[str, Callable[[], Scorer]]:
    """Return what builds the scorer of each feature of a user and an item together.

    The ranker gets `log1p` of these scores, so they must not be negative.
    """

    def count_rows(histories: Histories) -> Sparse:
        counts = np.unique(histories.timeline.lists.keys(data.n_items), return_counts=True)[1]
        return Sparse(histories.seen, counts.astype(np.float32))

    @cache
    def identity() -> Sparse:
        return Sparse.of_ones(CSR.identity(data.n_items))

    def repeat_count() -> Scorer:
        stored = Sparse(data.seen, weights["repeats"])
        return RowCountScorer(HistoryWeights(stored.take, count_rows), identity())

    def by_rule(rule: Weighting) -> Scorer:
        history_weights = HistoryWeights.by(rule, data.histories.timeline, data.n_items)
        return SparseNeighbourScorer(history_weights, identity())

    features: dict[str, Callable[[], Scorer]] = {}
    rules = typed_features.pair_rules(data, "repeats" in weights, spec)
    if "repeats" in weights:
        # Only a log without times leaves its repeats out of the histories.
        features["repeat_count"] = partial(by_rule, Weighting()) if data.times else repeat_count
        if data.times:
            rules["repeat_recency"] = Weighting(spec.repeat_decay)
            for name, decay in _decays(data, spec).items():
                rules[f"repeat_{name}"] = Weighting(decay)
        if spec.short_sessions:  # A visitor often goes back one step.
            rules["repeat_last_two"] = Weighting(decay=0.5, least=0.3)
    return features | {name: partial(by_rule, rule) for name, rule in rules.items()}


def _score_features(
    components: Iterable[Component], data: TrainingData, spec: ScoringSpec
) -> dict[str, tuple[Component, str]]:
    """Return each score feature's component, and the name that the component has for it."""
    recent = list(_recent_decays(data, spec))
    by_type = list(typed_features.history_rules(data, spec))
    return {
        f"{component.name}.{score_name}": (component, score_name)
        for component in components
        for score_name in component.score_names(recent, by_type)
    }


def _recent_decays(data: TrainingData, spec: ScoringSpec) -> dict[str, float]:
    return {f"recent_{decay}": decay for decay in spec.recent_decays} if data.times else {}


def _decays(data: TrainingData, spec: ScoringSpec) -> dict[str, float]:
    return _recent_decays(data, spec) | {LATEST: spec.latest_decay}


def feature_owners(spec: ScoringSpec) -> Array:
    """Return the name of the component that each feature comes from, or "" if there is none."""
    owners = {name: name.partition(".")[0] for name in spec.score_features}
    return np.array([owners.get(name, "") for name in spec.feature_names])


def with_scored_features(
    spec: ScoringSpec, components: Iterable[Component], weights: Weights, data: TrainingData
) -> ScoringSpec:
    """Return `spec` naming every score feature and pair feature that these can give."""
    return replace(
        spec,
        score_features=tuple(_score_features(components, data, spec)),
        pair_features=tuple(_pair_features(weights, data, spec)),
    )


def standardised_features(events: Log, spec: ScoringSpec) -> tuple[Weights, ScoringSpec]:
    """Return the standardised item and user features, a row for each, and a spec that names them.

    They are those that `spec` names or, if it names none yet, all that the log can give.
    """
    ages = _row_ages(events, spec) if events.has_order else None
    items = _item_features(events, ages, spec)
    users = _user_features(events, ages, spec)
    spec = replace(
        spec,
        item_features=spec.item_features or tuple(items),
        user_features=spec.user_features or tuple(users),
    )
    if unknown := {*spec.item_features, *spec.user_features} - {*items, *users}:
        raise ModelFileError(
            f"the model has the feature {min(unknown)!r}, which this release cannot compute: "
            "upgrade neuralcf to update it"
        )

    def standardised(
        columns: Columns, names: tuple[str, ...], has_rows: Array, clips: bool
    ) -> Floats:
        table = np.array([columns[name] for name in names])
        warm = table[:, has_rows]
        mean, spread = _mean_and_spread(warm, spec)
        if clips:  # Ids without rows stay in the range that the rankers learned on.
            table = table.clip(warm.min(1, keepdims=True), warm.max(1, keepdims=True))
        return np.asarray((table - mean) / spread, np.float32)

    item_has_rows = items["item_log_popularity"] > 0
    user_has_rows = events.seen.lengths > 0
    tables = {
        "item_features": standardised(
            items, spec.item_features, item_has_rows, _falls_back_for_items(spec)
        ),
        "user_features": standardised(
            users, spec.user_features, user_has_rows, bool(events.features)
        ),
    }
    return tables, spec


def repeat_counts(events: Interactions) -> Weights:
    """Return the number of rows of each pair in `seen`. With it, a model has repeat features."""
    counts = np.diff(np.flatnonzero(events.starts_pair), append=len(events))
    return {"repeats": counts.astype(np.float32)}


def _row_ages(events: Log, spec: ScoringSpec) -> Array:
    """Return the share of the log that is newer than each row of the timeline.

    So no feature depends on when a list is asked for.
    """
    moments = counted_back(events.timeline) if spec.own_clocks else events.timeline.moments
    sizes = bincount(moments, moments.max() + 1)
    ages = 1 - (np.cumsum(sizes) - sizes / 2) / len(moments)
    return np.asarray(ages.astype(np.float32)[moments])


def _mean_and_spread(table: Array, spec: ScoringSpec) -> tuple[Array, Array]:
    return table.mean(1, keepdims=True), np.maximum(table.std(1, keepdims=True), spec.min_spread)


def feature_builder(
    components: Iterable[Component],
    weights: Weights,
    data: TrainingData,
    spec: ScoringSpec,
    candidate_generator: CandidateGenerator | None,
) -> FeatureBuilder:
    """Return what computes the features that `spec` names, in that order."""
    available = _score_features(components, data, spec)
    scores = [available[name] for name in spec.score_features]
    history_weights = cache(partial(_history_weights, data, spec))
    pair_features = _pair_features(weights, data, spec)
    aversion = None
    for index, (component, _) in enumerate(scores):
        if component.predicts_opinions:
            aversion = Aversion(index, spec.opinion_slope, spec.dislike_aversion)

    def scorer(component: Component, score_name: str) -> Scorer:
        own_weights = under(component.name, weights)
        own = component.scorer(score_name, own_weights, data, history_weights, spec)
        own = with_linear_fold_in(own, spec.fold_in_steps)
        if component.uses_side_features or STAND_INS not in weights:
            return own
        return WithStandIns(own, weights[STAND_INS])

    return FeatureBuilder(
        scores=FeatureSet.of(scorer(*one) for one in scores),
        pair_features=FeatureSet.of(pair_features[name]() for name in spec.pair_features),
        item_features=weights["item_features"],
        user_features=weights["user_features"],
        user_features_of=_cold_start_features(data, spec),
        candidate_generator=candidate_generator,
        cold_fallback=_cold_fallback(data, spec),
        aversion=aversion,
        event_types=data.event_types,
        while_active=once(partial(_while_active, weights["user_features"], spec)),
    )


def _cold_fallback(data: TrainingData, spec: ScoringSpec) -> ColdFallback | None:
    """Return the score that replaces the others for ids without rows, if there is one."""
    for name in "lookalikes.score", "features.score":
        if name in spec.score_features:
            cold_items = data.is_new & _falls_back_for_items(spec)
            return ColdFallback(spec.score_features.index(name), data.seen.lengths == 0, cold_items)
    return None


def _falls_back_for_items(spec: ScoringSpec) -> bool:
    """Whether the part `features` scores the items without rows, for want of `content`."""
    owners = feature_owners(spec)
    return "features" in owners and CONTENT not in owners


def _while_active(user_features: Floats, spec: ScoringSpec) -> dict[int, float]:
    """Return the absence of the user who was active last, by its row of the user features."""
    rows = (row for row, name in enumerate(spec.user_features) if name == "user_absence")
    return {row: float(user_features[row].min()) for row in rows}


def _history_weights(
    data: TrainingData, spec: ScoringSpec, name: str, roles: tuple[Role, ...]
) -> HistoryWeights:
    """Return one way to weight a history, for a component that learns from these roles."""
    if rule := typed_features.history_rules(data, spec).get(name):
        return HistoryWeights.by(rule, data.histories.timeline, data.n_items)
    if name == WHOLE_HISTORY:
        rule = Weighting(distinct=True, roles=roles)
    else:
        rule = Weighting(_decays(data, spec)[name], spec.min_recent_weight, roles=roles)
    timeline = data.learned(roles, timed=True).histories.timeline
    return HistoryWeights.by(rule, timeline, data.n_items)


def _cold_start_features(data: TrainingData, spec: ScoringSpec) -> Callable[[Histories], Floats]:
    """Return what computes user features from histories. Those that need times are average."""

    @once
    def of_trained_users() -> tuple[Array, list[str], Array, Array, Array]:
        log_popularity = np.log1p(popularity(data.seen, data.n_items))
        columns = _history_features(data.histories, log_popularity, spec)
        names = [name for name in columns if name in spec.user_features]
        rows = np.array([spec.user_features.index(name) for name in names])
        table = np.array([columns[name] for name in names])
        return log_popularity, names, rows, *_mean_and_spread(table[:, data.seen.lengths > 0], spec)

    def user_features(histories: Histories) -> Floats:
        log_popularity, names, rows, means, spreads = of_trained_users()
        columns = _history_features(histories, log_popularity, spec)
        table = np.zeros((len(spec.user_features), histories.seen.size), np.float32)
        table[rows] = (np.array([columns[name] for name in names]) - means) / spreads
        return table

    return user_features


def check_features(
    components: Iterable[Component], weights: Weights, data: TrainingData, spec: ScoringSpec
) -> None:
    """Raise KeyError or ValueError unless a file's weights can give the features that it names."""
    available = with_scored_features(spec, components, weights, data)
    known_types = data.event_types.names if data.event_types else ()
    require(set(spec.event_types) <= set(known_types), "event_types")
    require(set(spec.score_features) <= set(available.score_features), "score_features")
    require(set(spec.pair_features) <= set(available.pair_features), "pair_features")
    require(spec.score_features and spec.item_features and spec.user_features, "the features")
    shapes: dict[str, tuple[int, ...]] = {
        "item_features": (len(spec.item_features), data.n_items),
        "user_features": (len(spec.user_features), data.n_users),
    }
    if "repeats" in weights:
        shapes["repeats"] = data.seen.indices.shape
    require_floats(weights, shapes.items())
