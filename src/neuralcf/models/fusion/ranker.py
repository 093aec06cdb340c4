"""Fusion's trained rankers: mixing their scores, and checking them.

A ranker is a network of one hidden layer with a linear bypass. There is one for each holdout task.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from neuralcf.arrays import Floats, Weights
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.fusion.features import FeatureBuilder
from neuralcf.engines.cpu.fusion.scoring import FusionScorer, Ranker
from neuralcf.engines.logistic import logistic
from neuralcf.engines.scorer import Scorer
from neuralcf.models.fusion.spec import ScoringSpec
from neuralcf.models.fusion.tasks import TASKS
from neuralcf.persistence.archive import under
from neuralcf.persistence.layout import require, require_floats

_RATINGS_SCALE = 0.25
_BASKET_SCALE = 10.0
_CHECKED_USERS = 48
_MIN_FIRST_STAGE_RECALL = 0.95


def with_period_weight(spec: ScoringSpec) -> ScoringSpec:
    """Return `spec` with the weight of `period` in the mixture that suits the log.

    Numbered baskets are whole orders, so a shopper's next row always comes after a break. On
    ratings `next` learns from several rows of each user, so it looks further ahead by itself.
    """
    scale = _BASKET_SCALE if spec.own_clocks else _RATINGS_SCALE if spec.learns_exposure else 1
    return replace(spec, period_weight=spec.period_weight * scale)


def mixture_scorer(
    builder: FeatureBuilder, weights: Weights, data: TrainingData, spec: ScoringSpec
) -> FusionScorer:
    """Return the scorer of the rankers. Of two, `period` counts more for a likely returner."""
    mixture_weights = dict.fromkeys(_trained_tasks(weights), _equal_weights)
    if len(mixture_weights) > 1:
        return_chance = partial(logistic, weights["returning"])
        mean_chance = return_chance(weights["user_features"]).mean()
        mixture_weights["period"] = lambda user_features: (
            spec.period_weight * return_chance(user_features) / mean_chance
        )
    rankers = [
        # Where people take things again, only `period` has learned when they do.
        Ranker.of(
            under(task, weights), weight_of, task == "period" or "repeats" not in weights, task
        )
        for task, weight_of in mixture_weights.items()
    ]
    return FusionScorer(builder, rankers, data.had).with_first_stage(
        data.histories, spec.first_stage_size, spec.first_stage_sharpness, spec.short_list_length
    )


def first_stage_misleads(scorer: Scorer) -> bool:
    """Whether the first stage, which is linear, misses too much of what the rankers like best."""
    if not (isinstance(scorer, FusionScorer) and scorer.first_stage):
        return False
    users = np.flatnonzero(scorer.seen.lengths).astype(np.int32)
    users = users[:: 1 + len(users) // _CHECKED_USERS]
    return scorer.first_stage_recall(users) < _MIN_FIRST_STAGE_RECALL


def check_rankers(weights: Weights, spec: ScoringSpec) -> None:
    """Raise KeyError or ValueError unless a file's rankers fit the features that it names."""
    tasks = _trained_tasks(weights)
    require(tasks, "the list of rankers")
    if len(tasks) > 1:
        require_floats(weights, [("returning", (len(spec.user_features) + 1,))])
    for task in tasks:
        check_ranker(under(task, weights), len(spec.feature_names))


def check_ranker(ranker: Weights, width: int) -> None:
    """Raise KeyError or ValueError unless these are the weights of a ranker of `width` inputs."""
    hidden = len(ranker["hidden1_bias"])
    shapes = {
        "hidden1_weight": (width, hidden),
        "hidden1_bias": (hidden,),
        "output_weight": (width + hidden,),
        "output_bias": (1,),
    }
    require_floats(ranker, shapes.items())


def _trained_tasks(weights: Weights) -> list[str]:
    return [task for task in TASKS if under(task, weights)]


def _equal_weights(user_features: Floats) -> Floats:
    return np.ones(user_features.shape[1], np.float32)
