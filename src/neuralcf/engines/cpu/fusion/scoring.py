"""Scoring with Fusion's heads: NCF's tower over the evidence, with a linear bypass."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Codes, Floats, Weights
from neuralcf.engines.cpu.compiling import kernel
from neuralcf.engines.cpu.fusion.features import FeatureBuilder, FeatureMatrix, everything
from neuralcf.engines.cpu.ranking.embeddings import PANEL, Head, add_head, head_scratch
from neuralcf.engines.cpu.simd.matrices import add_scaled, copy
from neuralcf.engines.cpu.simd.memory import address
from neuralcf.engines.cpu.simd.vector import WIDTH
from neuralcf.engines.cpu.threads import spans
from neuralcf.engines.fields import Field
from neuralcf.engines.scorer import Scorer
from neuralcf.timeline import Histories

_WIDEST_SCORE = 40  # Far beyond what a head gives; ratios of its exponents still fit a float.


class Expert(NamedTuple):
    """A head, and how much its probabilities count for each user."""

    bypass: Floats
    head: Head
    shard_of: Callable[[Floats], Floats]
    """From the user signals."""
    speaks_of_seen: bool

    @classmethod
    def of(
        cls, weights: Weights, shard_of: Callable[[Floats], Floats], speaks_of_seen: bool
    ) -> "Expert":
        layer = weights["hidden1_weight"], weights["hidden1_bias"]
        bypass, output = np.split(weights["output_weight"], [len(layer[0])])
        return cls(bypass, Head.of("relu", [layer], output), shard_of, speaks_of_seen)

    def scores(self, features: Floats) -> Floats:
        scores = np.zeros(features.shape[1], np.float32)
        _run_head(features, self.bypass, self.head, head_scratch(self.head), scores)
        return scores[:-WIDTH]


class FusionScorer(Scorer):
    """One head's scores or, with two, the log of a mixture of their softmax probabilities."""

    def __init__(self, evidence: FeatureBuilder, experts: Sequence[Expert], seen: CSR) -> None:
        self.evidence, self.experts, self.seen = evidence, experts, seen
        self.n_items, self.is_linear = evidence.n_items, False
        self.uses_candidates = evidence.candidate_generator is not None
        self.shares = [expert.shard_of(evidence.user_signals) for expert in experts]

    def for_cold_start(self, guests: Histories) -> Scorer:
        return FusionScorer(self.evidence.for_cold_start(guests), self.experts, guests.seen)

    def in_context(self, context: Sequence[Field]) -> Scorer:
        scores = [scorer.in_context(context) for scorer in self.evidence.scores]
        return self.replace(evidence=self.evidence._replace(scores=scores))

    def _score(self, users: Codes, sheet: FeatureMatrix) -> Floats:
        if len(self.experts) == 1:
            return self.experts[0].scores(sheet.features)
        pool, items, seen = sheet.pool, sheet.items, sheet.in_pool(self.seen.take(users))
        mixture = np.full(len(items.indices), 1e-37, np.float32)
        for expert, shares in zip(self.experts, self.shares, strict=True):
            masses = expert.scores(sheet.features)
            np.exp(np.clip(masses, -_WIDEST_SCORE, _WIDEST_SCORE, out=masses), out=masses)
            own, masses[seen] = masses[seen], 0
            unseen = np.add.reduceat(masses[: len(pool.indices)], pool.indptr[:-1])
            masses[seen] = own if expert.speaks_of_seen else 0
            scales = shares[users] / np.where(unseen > 0, unseen, 1)
            masses *= np.repeat(np.resize(scales, items.size), items.lengths)
            mixture += masses
        return np.log(mixture, out=mixture)

    def all(self, users: Codes) -> Floats:
        if self.evidence.candidate_generator:
            return self.listed(users, everything(users, self.n_items)).reshape(-1, self.n_items)
        sheet = self.evidence.sheet(users, self.evidence.pool(users))
        return self._score(users, sheet).reshape(-1, self.n_items)

    def listed(self, users: Codes, items: CSR) -> Floats:
        pieces = [np.empty(0, np.float32)]
        for span in spans(len(users), self.evidence.users_a_job):
            who, wanted = users[span], items.take(np.arange(span.start, span.stop))
            sheet = self.evidence.sheet(who, self.evidence.pool(who), wanted)
            scores, columns = self._score(who, sheet), sheet.of_wanted(wanted)
            if sheet.items is not sheet.pool:  # Only its column in the pool knows a seen item.
                known = self.seen.take(who).has(wanted.rows, wanted.indices, self.n_items)
                columns[known] = sheet.in_pool(wanted.where(known))
            pieces.append(scores[columns])
        return np.concatenate(pieces)

    def candidates(self, users: Codes, least: int) -> tuple[CSR | None, Floats]:
        if self.evidence.candidate_generator is None:
            return None, self.all(users)
        pool = self.evidence.pool(users)
        items = self.evidence.candidate_generator.filled_with_popular(users, pool, least)
        scores = self._score(users, self.evidence.sheet(users, pool))
        if items is pool:
            return pool, scores
        # Added items follow the pool, so that asking for a longer list does not change its start.
        added = ~pool.has(items.rows, items.indices, self.n_items)
        lowest = np.nextafter(np.minimum.reduceat(scores, pool.indptr[:-1]), np.float32(-np.inf))
        longer = lowest[items.rows]
        longer[~added] = scores
        return items, longer


@kernel
def _run_head(features: Floats, bypass: Floats, head: Head, room: Floats, scores: Floats) -> None:
    count = len(scores) - WIDTH
    for first in range(0, count, PANEL):
        columns, out = min(PANEL, count - first + -count % WIDTH), address(scores) + first
        for row in range(len(features)):
            copy(address(room[row]), address(features[row]) + first, columns)
            add_scaled(out, address(room[row]), bypass[row], columns)
        add_head(head, address(room), columns, out)
