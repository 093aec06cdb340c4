"""Training Fusion's heads, and finding out what each part is worth to them."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from neuralcf.arrays import Array, Weights
from neuralcf.engines.cpu.fusion.features import FeatureBuilder
from neuralcf.engines.cpu.fusion.ranker_trainer import RankerTrainer, RankingGroups, ranking_groups
from neuralcf.engines.cpu.threads import in_parallel, spans
from neuralcf.models.fusion.holdout import Question
from neuralcf.training.run import Run

_HIDDEN, _HEADS = 24, 4
_BATCH, _TRIAL_STEPS = 32, 300
_FEWEST_EPOCHS, _USERS_AN_EPOCH = 10, 30
_BLEND = 2.0
_LEAST_GAIN = 0.004  # What a column of noise may seem to add to the log likelihood.
_STRONG = 0.75  # A part with this share of the best one's NDCG gets the benefit of the doubt.


class _Schedule(NamedTuple):
    steps: int
    rate: float
    l2_a_user: float


# One period is a small sample of all periods, so its head is held close to linear.
_SCHEDULES = {"next": _Schedule(2500, 0.04, 2.0), "period": _Schedule(1000, 0.02, 5000.0)}


def plain_blend(is_score: Array, random: np.random.Generator) -> Weights:
    """Where training starts, and all that a tiny log gets: the mean of the parts' scores."""
    width, blend = len(is_score), _BLEND * is_score / max(1, is_score.sum())
    weights = {
        "hidden1_weight": random.normal(0, width**-0.5, (width, _HIDDEN)),
        "hidden1_bias": np.zeros(_HIDDEN),
        "output_weight": np.concatenate([blend, np.zeros(_HIDDEN)]),
        "output_bias": np.zeros(1),
    }
    return {name: array.astype(np.float32) for name, array in weights.items()}


@dataclass(frozen=True)
class HeadSearch:
    cases: RankingGroups
    question: str
    owners: Array
    """The part that each feature comes from; an empty name for a signal."""
    seed: int
    threads: int

    @classmethod
    def over(
        cls,
        evidence: FeatureBuilder,
        owners: Array,
        name: str,
        question: Question,
        seed: int,
        run: Run,
    ) -> "HeadSearch":
        users, targets, barred = question[:3]

        def collect(span: slice) -> RankingGroups:
            which, random = (
                np.arange(span.start, span.stop),
                np.random.default_rng([seed, span.start]),
            )
            advance(len(which) / len(users))
            return ranking_groups(
                evidence, users[span], targets.take(which), barred.take(which), random
            )

        with run.bar("Fusion: scoring the held-out rows") as advance:
            cases = in_parallel(collect, spans(len(users), evidence.users_a_job), run.threads)
        return cls(RankingGroups.joined(cases), name, owners, seed, run.threads)

    def fit(self, parts: list[str]) -> Weights:
        """The mean of a few heads, which take these parts' features and the signals."""
        inputs, users = self._inputs(parts), np.arange(len(self.cases.positives))

        def one_head(number: int) -> Weights:
            return replace(self, seed=self.seed + number)._train(inputs, users).weights()

        heads = in_parallel(one_head, range(_HEADS), self.threads)
        outputs = np.array([head["output_weight"] for head in heads]) / np.float32(_HEADS)
        bypass, tops = np.hsplit(outputs, [len(inputs)])
        return {
            "hidden1_weight": np.hstack([head["hidden1_weight"][inputs] for head in heads]),
            "hidden1_bias": np.hstack([head["hidden1_bias"] for head in heads]),
            "output_weight": np.append(bypass.sum(0)[inputs], tops),
            "output_bias": np.zeros(1, np.float32),
        }

    def figures(self, parts: list[str]) -> Array:
        """Each user's loss and NDCG, by heads that each half of the users trains for the other."""
        inputs, users = self._inputs(parts), np.arange(len(self.cases.positives))

        def trial(half: int) -> Array:
            trainer = self._train(inputs, users[1 - half :: 2], _TRIAL_STEPS)
            return trainer.figures(users[half::2].copy())

        return np.concatenate(in_parallel(trial, range(2), self.threads))

    def alone(self, part: str) -> float:
        """The NDCG of a part's best score, with no head."""
        users, best = np.arange(len(self.cases.positives)), 0.0
        trainer = RankerTrainer(self.cases, self.owners == part, _HIDDEN, 0.0)
        for feature in np.flatnonzero(self.owners == part):
            only = np.arange(len(self.owners)) == feature
            trainer.load(plain_blend(only, np.random.default_rng(0)))
            best = max(best, float(trainer.figures(users)[:, 1].mean()))
        return best

    def _inputs(self, parts: list[str]) -> Array:
        return np.isin(self.owners, [*parts, ""])

    def _train(self, inputs: Array, users: Array, most_steps: int | None = None) -> RankerTrainer:
        """Few users give few steps, which keeps the head near the plain blend."""
        random, (steps, rate, l2) = np.random.default_rng(self.seed), _SCHEDULES[self.question]
        trainer = RankerTrainer(self.cases, inputs, _HIDDEN, l2 / len(users))
        trainer.load(plain_blend(inputs & (self.owners != ""), random))
        most = (most_steps or steps) * _BATCH
        epochs = min(max(_FEWEST_EPOCHS, len(users) // _USERS_AN_EPOCH), 1 + most // len(users))
        order = np.concatenate([random.permutation(users) for _ in range(epochs)])[:most]
        trainer.train(order, _BATCH, rate * np.linspace(1, 0.02, math.ceil(len(order) / _BATCH)))
        return trainer


def choose_parts(
    searches: Collection[HeadSearch], parts: list[str], needed: list[str]
) -> tuple[float, list[dict[str, Any]]]:
    """Drop the part that adds least, while one adds nothing beyond noise.

    Heads count equally. Returns the NDCG of the parts that are kept, and a report on each part.
    """

    def figures(some: list[str]) -> Array:
        """Two rows, loss and NDCG, whose sums are their means."""
        each = [search.figures(some) for search in searches]
        return np.concatenate([users / len(users) / len(each) for users in each]).T

    alone = {part: float(np.mean([search.alone(part) for search in searches])) for part in parts}
    kept, rows = list(parts), {}
    while True:
        (losses, ndcgs), idle = figures(kept), []
        for part in kept:
            other_losses, other_ndcgs = figures([other for other in kept if other != part])
            gains = other_losses - losses
            rows[part] = {"without": float(other_ndcgs.sum()), "gain": float(gains.sum())}
            noise = _LEAST_GAIN + gains.std() * math.sqrt(len(gains))
            is_strong = alone[part] > _STRONG * max(alone.values())
            if part not in needed and gains.sum() < (0 if is_strong else noise):
                idle.append(part)
        if not idle or len(kept) == 1:
            break
        kept.remove(min(idle, key=lambda part: rows[part]["gain"]))
    return float(ndcgs.sum()), [
        {"part": part, "alone": alone[part], **rows[part], "kept": part in kept} for part in parts
    ]
