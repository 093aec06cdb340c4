"""Putting Fusion's scorer together from its parts' weights, its signals and its heads."""

from functools import partial
from typing import Any

import numpy as np

from neuralcf.arrays import Array, Floats, Weights
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.fusion.features import FeatureBuilder, StandIn
from neuralcf.engines.cpu.fusion.scoring import Expert, FusionScorer
from neuralcf.engines.cpu.neighbours.scoring import HistoryWeights, recency_weights, uniform_weights
from neuralcf.engines.cpu.ranking.candidates import CandidateGenerator
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.logistic import logistic
from neuralcf.models.fusion.parts import RECENT_DECAYS, scorers_of
from neuralcf.models.fusion.signals import guest_signals, repeat_scorers
from neuralcf.persistence import layout
from neuralcf.persistence.archive import under
from neuralcf.timeline import Histories
from neuralcf.training.algorithm import Algorithm

_NEGLIGIBLE = 1e-3
_CATALOGUE_A_SHORTLIST = 20
# The period's probabilities are flatter than the next row's, and need this to be heard at all.
_PERIOD_ODDS = 4.0


def is_shortlisted(shortlist: int | None, n_items: int) -> bool:
    return shortlist is not None and n_items > _CATALOGUE_A_SHORTLIST * shortlist


def heads_in(weights: Weights) -> list[str]:
    return [name for name in ("next", "period") if under(name, weights)]


def evidence_of(
    parts: dict[str, Algorithm[Any]], shortlist: int | None, weights: Weights, data: TrainingData
) -> tuple[FeatureBuilder, Array]:
    """What the head is told, and which part each feature comes from."""
    recent = [partial(_recent, decay) for decay in RECENT_DECAYS if data.times]
    history_weights = [HistoryWeights.of(data.histories, uniform_weights)]
    history_weights += [HistoryWeights.of(data.histories, rule) for rule in recent]
    scorers = {
        name: scorers_of(name, model, under(name, weights), data, history_weights)
        for name, model in parts.items()
    }
    candidate_generator = None
    if "itemknn" in scorers and shortlist and is_shortlisted(shortlist, data.n_items):
        similar = layout.unpack_sparse("itemknn.similar", weights)
        sizes = shortlist, shortlist // 5
        candidate_generator = CandidateGenerator.over(
            data.histories, similar, data.by_popularity, *sizes
        )
    owners = [name for name, several in scorers.items() for _ in several]
    stand_in = None
    if "features" in parts:
        stand_in = StandIn(owners.index("features"), data.seen.lengths == 0, data.popularity == 0)
    evidence = FeatureBuilder(
        scores=[scorer for several in scorers.values() for scorer in several],
        pair_signals=repeat_scorers(weights["repeats"], data) if "repeats" in weights else [],
        item_signals=weights["item_signals"],
        user_signals=weights["user_signals"],
        signals_of=guest_signals(data, len(weights["user_signals"])),
        candidate_generator=candidate_generator,
        stand_in=stand_in,
    )
    return evidence, np.array(owners + [""] * (evidence.width - len(owners)))


def _recent(decay: float, histories: Histories) -> Sparse:
    return recency_weights(decay, histories).above(_NEGLIGIBLE)


def fusion_scorer(evidence: FeatureBuilder, weights: Weights, data: TrainingData) -> FusionScorer:
    shares = dict.fromkeys(heads_in(weights), _whole)
    if len(shares) > 1:
        chances = partial(logistic, weights["returning"])
        usual = chances(weights["user_signals"]).mean()
        shares["period"] = lambda signals: _PERIOD_ODDS * chances(signals) / usual
    experts = [
        Expert.of(under(name, weights), share, name == "period" or "repeats" not in weights)
        for name, share in shares.items()
    ]
    return FusionScorer(evidence, experts, data.seen)


def _whole(signals: Floats) -> Floats:
    return np.ones(signals.shape[1], np.float32)
