"""Scoring with Fusion's rankers: a hidden layer over the features, with a linear bypass."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from neuralcf.arrays import CSR, Array, Codes, Floats, Offsets, Weights
from neuralcf.engines.cpu.compiling import kernel
from neuralcf.engines.cpu.fusion.features import HAD, Columns, FeatureBuilder, PoolScores, all_items
from neuralcf.engines.cpu.fusion.first_stage import FirstStage
from neuralcf.engines.cpu.fusion.new_items import NewItemRanker
from neuralcf.engines.cpu.ranking.embeddings import PANEL, Head, add_head, head_scratch
from neuralcf.engines.cpu.simd.matrices import add_scaled, copy
from neuralcf.engines.cpu.simd.memory import address
from neuralcf.engines.cpu.simd.vector import WIDTH, at_least, exp, if_below, load, store
from neuralcf.engines.cpu.threads import spans
from neuralcf.engines.fields import Field
from neuralcf.engines.logistic import sigmoid
from neuralcf.engines.scorer import Continuation, Scorer, Shortlist
from neuralcf.timeline import Histories

MAX_SCORE = 40  # Far beyond what a ranker gives; ratios of its exponents still fit a float.
_POOL_PER_PICK = 4  # A first stage saves little on a smaller pool.
_PROBIT_SCALE = 1.7  # With it, the logistic function is close to the normal distribution's.
_GOOD_SCORE = 1.5  # A component's score of an item in a list, as a ranker reads it.
_TAKEN_SAMPLE = 5000
_CHECKED_LENGTH = 10
_HOLDING_RANGE = np.float32(0.05)
_PERIOD_IN_A_VISIT = 0.25
"""The share of its weight that the period's ranker keeps for a user with new events."""


class Ranker(NamedTuple):
    """A trained ranker, and how much its probabilities count for each user."""

    bypass: Floats
    network: Head
    weight_of: Callable[[Floats], Floats]
    """Computes each user's weight in the mixture from the user features."""
    scores_seen: bool
    """Whether it adds to the mixture for the items that a user has had."""
    horizon: str
    """What it has learned to predict: the "next" event, or the "period" to come."""
    for_new_items: NewItemRanker | None = None

    @classmethod
    def of(
        cls,
        weights: Weights,
        weight_of: Callable[[Floats], Floats],
        scores_seen: bool,
        horizon: str = "next",
    ) -> "Ranker":
        """Build a ranker from its named weights."""
        layer = weights["hidden1_weight"], weights["hidden1_bias"]
        bypass, output = np.split(weights["output_weight"], [len(layer[0])])
        return cls(bypass, Head.of("relu", [layer], output), weight_of, scores_seen, horizon)

    def scores(self, features: Floats) -> Floats:
        """Return a score for each column of a feature matrix, without the spare ones."""
        scores = np.zeros(features.shape[1], np.float32)
        self.add_scores(features, scores)
        return scores[:-WIDTH]

    def mean_slopes(self, builder: FeatureBuilder, taken: Codes) -> Floats:
        """Return the score's mean derivative by each feature, among good items that are unseen.

        Their features are taken to be independent and Gaussian. An item's own features are spread
        as those of `taken`, items that users took: in a long tail these are far from the mean item.
        """
        inputs, units = self.network.widths.tolist()
        matrix, bias, output = np.split(
            self.network.weights.reshape(-1, units), [inputs, inputs + 1]
        )
        means, spreads = np.zeros(inputs, np.float32), np.ones(inputs, np.float32)
        scores, pairs, items = np.cumsum(
            [len(builder.scores), len(builder.pair_features), len(builder.item_features)]
        )
        means[:scores] = _GOOD_SCORE
        spreads[scores:pairs] = 0
        if len(taken):
            of_taken = builder.item_features[:, taken]
            means[pairs:items], spreads[pairs:items] = of_taken.mean(1), of_taken.std(1)
        unit_spreads = np.linalg.norm(matrix * spreads[:, None], axis=0) + 1e-6
        is_active = sigmoid(_PROBIT_SCALE * (means @ matrix + bias) / unit_spreads)
        return np.asarray(self.bypass + (matrix * is_active * output).sum(1))

    def add_scores(self, features: Floats, scores: Floats) -> None:
        """Add the score of each column of a feature matrix to `scores`, which is as wide."""
        _run_ranker(features, self.bypass, self.network, head_scratch(self.network), scores)


class FusionScorer(Scorer):
    """One ranker's scores or, with two, the log of a mixture of their softmax probabilities.

    With a first stage, a softmax sums over the items that it picks, and the score of any other item
    is held below the best picks'. So a short list needs only the picks, and is still the start of
    any longer one.
    """

    first_stage: FirstStage | None = None
    histories: Histories
    """Each user's history, if there is a first stage."""

    def __init__(self, builder: FeatureBuilder, rankers: Sequence[Ranker], seen: CSR) -> None:
        self.builder = builder
        self.rankers = rankers
        self.seen = seen
        self.n_items = builder.n_items
        self.is_linear = False
        self.uses_candidates = builder.candidate_generator is not None
        self.mixture_weights = self._mixture_weights(builder)

    def _mixture_weights(self, builder: FeatureBuilder) -> Floats:
        """Return each user's weights in the mixture, in a row for each ranker."""
        return np.array([one.weight_of(builder.user_features) for one in self.rankers], np.float32)

    def with_first_stage(
        self, histories: Histories, size: int, sharpness: float, list_length: int
    ) -> Self:
        """Return the scorer with a first stage that picks `size` items, if pools are far larger."""
        if not size or self.builder.pool_size < _POOL_PER_PICK * size:
            return self
        taken = self.seen.indices[:: 1 + len(self.seen.indices) // _TAKEN_SAMPLE]
        slopes = [ranker.mean_slopes(self.builder, taken) for ranker in self.rankers]
        stage = FirstStage.of(self.builder, slopes, size, sharpness, list_length)
        builder = self.builder._replace(scores=self.builder.scores.rounded())
        return self.replace(builder=builder, first_stage=stage, histories=histories)

    def first_stage_recall(self, users: Codes) -> float:
        """Return the share of these users' best unseen items that the first stage picks."""
        pool = self.builder.pool(users)
        exact = self.replace(first_stage=None)._scores(users, pool)
        exact[self.seen.take(users).has(pool.rows, pool.indices, self.n_items)] = -np.inf
        order = np.lexsort((-exact, pool.rows))
        best = order[np.arange(len(order)) - pool.indptr[pool.rows] < _CHECKED_LENGTH]
        picks = self._picks(self.builder.score_pool(users, pool), None).items
        return float(picks.has(pool.rows[best], pool.indices[best], self.n_items).mean())

    def for_cold_start(self, histories: Histories) -> Scorer:
        builder = self.builder.for_cold_start(histories)
        return self._for_users(builder, histories, self._mixture_weights(builder))

    def continued(self, continuation: Continuation) -> Scorer:
        """The rankers see an active user, and the mixture leans from the stored one to "next".

        By its own rule it would lean to "period", since an active user is likely to return. That
        halves the chance of listing the next item, which is what a visit is about.
        """
        weights = self.mixture_weights.take(continuation.users, 1)
        for row, ranker in enumerate(self.rankers):
            if ranker.horizon == "period":
                weights[row] *= _PERIOD_IN_A_VISIT
        return self._for_users(self.builder.continued(continuation), continuation.after, weights)

    def _for_users(self, builder: FeatureBuilder, histories: Histories, weights: Floats) -> Scorer:
        seen = histories.had
        return self.replace(
            builder=builder, histories=histories, seen=seen, mixture_weights=weights
        )

    def for_horizon(self, horizon: str) -> Scorer:
        """Keep only that horizon's ranker. If there is none, or for "both", keep all."""
        for row, ranker in enumerate(self.rankers):
            if ranker.horizon == horizon:
                return self.replace(
                    rankers=[ranker],
                    mixture_weights=self.mixture_weights[row : row + 1],
                    first_stage=self.first_stage and self.first_stage.of_ranker(row),
                )
        return self

    def in_context(self, context: Sequence[Field]) -> Scorer:
        scores = self.builder.scores.in_context(context)
        return self.replace(builder=self.builder._replace(scores=scores))

    def _logits(self, features: Floats) -> Floats:
        """Return a row for each ranker, with the spare columns of `features`."""
        logits = np.zeros((len(self.rankers), features.shape[1]), np.float32)
        for row, ranker in enumerate(self.rankers):
            ranker.add_scores(features, logits[row])
        return logits

    def _mixed(
        self, users: Codes, logits: Floats, indptr: Offsets, counts: Floats, offsets: Floats | None
    ) -> Floats:
        """Return the scores of columns like those of `Columns`. It overwrites their `logits`."""
        if len(logits) == 1:
            scores = logits[0, :-WIDTH]
        else:
            scores = np.empty(len(counts), np.float32)
            scores_seen = np.array([ranker.scores_seen for ranker in self.rankers])
            _mix(logits, indptr, counts, self.mixture_weights, users, scores_seen, scores)
            np.log(scores, out=scores)
        return scores if offsets is None else scores + offsets

    def _scores(self, users: Codes, pool: CSR, wanted: CSR | None = None) -> Floats:
        """Return the scores of the `wanted` items, or else of the pool."""
        items = wanted or pool
        if self.first_stage:
            return self._staged_scores(self.builder.score_pool(users, pool, wanted), items)
        matrix = self.builder.build(users, pool, wanted)
        had = self.seen.take(users)
        seen = matrix.in_pool(had)
        logits = self._logits(matrix.features)
        for ranker, own in zip(self.rankers, logits, strict=True):
            if ranker.for_new_items:
                ranker.for_new_items.rescore(own[:-WIDTH], matrix, seen)
        counts = np.zeros(len(matrix.items.indices), np.float32)
        counts[: len(pool.indices)] = 1
        counts[seen] = HAD
        scores = self._mixed(users, logits, matrix.items.indptr, counts, matrix.offsets)
        if wanted is None:
            return scores
        columns = matrix.of_wanted(wanted)
        if matrix.items is not pool:  # Seen items are masked only in the pool.
            known = had.has(wanted.rows, wanted.indices, self.n_items)
            columns[known] = matrix.in_pool(wanted.where(known))
        return np.asarray(scores[columns])

    def _picks(self, scores: PoolScores, left_out: CSR | None) -> Columns:
        assert self.first_stage
        if fallback := self.builder.cold_fallback:
            for row in np.flatnonzero(fallback.cold_users[scores.users]).tolist():
                scores.replace_all_by(fallback.score, row)
        return self.first_stage.pick(scores, self.histories.seen, self.seen, left_out)

    def _scores_of(self, scores: PoolScores, columns: Columns) -> Floats:
        features, offsets = self.builder.features_of(scores, columns)
        logits = self._logits(features)
        return self._mixed(scores.users, logits, columns.items.indptr, columns.counts, offsets)

    def _staged_scores(self, scores: PoolScores, wanted: CSR) -> Floats:
        """Return the scores of any items, of which those that were not picked are held down."""
        assert self.first_stage
        picks = self._picks(scores, None)
        size = len(picks.places)
        rows = wanted.rows
        if self.builder.candidate_generator or wanted is scores.pool:  # The last columns, or all.
            places = np.arange(-len(rows), 0) + len(scores.items.indices)
        else:
            places = wanted.keys(self.n_items)
        columns = Columns(
            CSR.joined([picks.items, wanted]),
            np.append(picks.places, places),
            np.append(picks.counts, np.zeros(len(rows), np.float32)),
            picks.has_own,
        )
        both = self._scores_of(scores, columns)
        bounds = self.first_stage.bounds(picks, both[:size], len(scores.users))
        result = _held_below(both[size:], bounds[rows])
        if wanted is scores.pool:
            result[picks.places] = both[:size]
            return result
        among_picks = picks.items.find(rows, wanted.indices, self.n_items)
        result[among_picks >= 0] = both[among_picks[among_picks >= 0]]
        return result

    def shortlist(self, users: Codes, k: int, left_out: CSR | None) -> Shortlist | None:
        if not self.first_stage or k > self.first_stage.list_length:
            return None
        parts = []
        jobs = max(1, round(len(users) / self.builder.users_per_job))  # None for a small rest.
        for span in spans(len(users), math.ceil(len(users) / jobs)):
            who = users[span]
            own = left_out
            if left_out and len(who) < len(users):
                own = left_out.take(np.arange(span.start, span.stop))
            pool_scores = self.builder.score_pool(who, self.builder.pool(who))
            picks = self._picks(pool_scores, own)
            scores = self._scores_of(pool_scores, picks)
            bounds = self.first_stage.bounds(picks, scores, len(who))
            parts.append(Shortlist(picks.items, scores, bounds))
        return parts[0] if len(parts) == 1 else Shortlist.joined(parts)

    def all(self, users: Codes) -> Floats:
        items = all_items(users, self.n_items)
        scores = self.listed(users, items) if self.uses_candidates else self._scores(users, items)
        return scores.reshape(-1, self.n_items)

    def listed(self, users: Codes, items: CSR) -> Floats:
        if self.first_stage and self.histories.omitted is not None:
            return self._without_each(users, items)
        pieces = [np.empty(0, np.float32)]
        for span in spans(len(users), self.builder.users_per_job):
            who = users[span]
            wanted = items.take(np.arange(span.start, span.stop))
            pieces.append(self._scores(who, self.builder.pool(who), wanted))
        return np.concatenate(pieces)

    def _without_each(self, users: Codes, wanted: CSR) -> Floats:
        """Score the histories of an explanation, which each lack one item of the first.

        Only the first one's pool is scored. The others keep its means, spreads and softmax sums.
        """
        whole = np.zeros(1, np.int32)
        scores = self.builder.score_pool(whole, self.builder.pool(whole))
        items, places = np.unique(wanted.indices, return_inverse=True)
        features, offsets = self.builder.features_among(scores, users, items)
        logits = self._logits(features)
        had = self.seen.take(whole)
        counts = np.where(np.isin(items, had.indices), np.float32(HAD), np.float32(0))
        counts = np.tile(counts, len(users))
        size = 0
        if len(self.rankers) > 1:
            picks = self._picks(scores, had)
            size = len(picks.counts)
            of_picks = self._logits(self.builder.features_of(scores, picks)[0])
            logits = np.hstack([of_picks[:, :size], logits])
            counts = np.append(picks.counts, counts)
        table = self._mixed(whole, logits, np.array([0, len(counts)]), counts, None)[size:]
        table = table if offsets is None else table + offsets
        return np.asarray(table.reshape(len(users), -1)[wanted.rows, places])

    def candidates(self, users: Codes, least: int) -> tuple[CSR | None, Floats]:
        if self.builder.candidate_generator is None:
            return None, self.all(users)
        pool = self.builder.pool(users)
        items = self.builder.candidate_generator.filled_with_popular(users, pool, least)
        scores = self._scores(users, pool)
        if items is pool:
            return pool, scores
        # Added items follow the pool, so that asking for a longer list does not change its start.
        added = ~pool.has(items.rows, items.indices, self.n_items)
        lowest = np.nextafter(np.minimum.reduceat(scores, pool.indptr[:-1]), np.float32(-np.inf))
        longer = lowest[items.rows]
        longer[~added] = scores
        return items, longer


def _held_below(scores: Floats, bounds: Floats) -> Floats:
    """Return scores with those near or above their bounds pressed, in order, to just below."""
    start = bounds - _HOLDING_RANGE
    excess = np.clip(scores - start, 0, MAX_SCORE)
    return np.asarray(np.minimum(scores, start) + _HOLDING_RANGE * excess / (excess + 1))


@kernel
def _mix(
    logits: Floats,
    indptr: Offsets,
    counts: Floats,
    weights: Floats,
    users: Codes,
    scores_seen: Array,
    mixture: Floats,
) -> None:
    """Fill `mixture` with the weighted sum of the rankers' softmax probabilities."""
    for at in range(len(mixture)):
        mixture[at] = 1e-37  # Keeps the logarithm finite.
    for ranker in range(len(logits)):
        masses = address(logits[ranker])
        for at in range(0, len(mixture), WIDTH):
            clipped = at_least(load(masses + at), -MAX_SCORE)
            store(masses + at, exp(if_below(MAX_SCORE, clipped, MAX_SCORE, clipped)))
        least = HAD if scores_seen[ranker] else 0.0
        for user in range(len(users)):
            unseen = 0.0
            for at in range(indptr[user], indptr[user + 1]):
                unseen += masses[at] * max(address(counts)[at], np.float32(0))
            scale = np.float32(weights[ranker, users[user]] / (unseen if unseen > 0 else 1.0))
            for row in range(user, len(indptr) - 1, len(users)):
                for at in range(indptr[row], indptr[row + 1]):
                    is_scored = address(counts)[at] >= least
                    address(mixture)[at] += masses[at] * scale * np.float32(is_scored)


@kernel
def _run_ranker(
    features: Floats, bypass: Floats, network: Head, workspace: Floats, scores: Floats
) -> None:
    count = len(scores) - WIDTH
    for first in range(0, count, PANEL):
        columns = min(PANEL, count - first + -count % WIDTH)
        out = address(scores) + first
        for row in range(len(features)):
            copy(address(workspace[row]), address(features[row]) + first, columns)
            add_scaled(out, address(workspace[row]), bypass[row], columns)
        add_head(network, address(workspace), columns, out)
