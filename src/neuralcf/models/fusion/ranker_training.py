"""Training Fusion's rankers, and measuring what each component adds to them."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from neuralcf.arrays import Array, Weights
from neuralcf.engines.cpu.fusion.features import FeatureBuilder
from neuralcf.engines.cpu.fusion.ranker_trainer import RankerTrainer, RankingGroups, ranking_groups
from neuralcf.engines.cpu.threads import in_parallel, spans
from neuralcf.models.fusion.tasks import HoldoutTask
from neuralcf.training.run import Run

_HIDDEN_UNITS = 32  # Small, since it runs for every candidate and has only some 20 inputs.
_ENSEMBLE_SIZE = 2  # The mean of two networks varies less with the seed than one does.
_BATCH_SIZE = 32  # Users. Each brings over 100 rows, so the gradient is steady enough.
_TRIAL_STEPS = 200  # Enough to compare sets of components, which takes many trials.
# Few users get few epochs, which keeps the ranker near the equal blend that it starts from.
_MIN_EPOCHS = 10
_USERS_PER_EPOCH = 30
_USERS_PER_LATE_EPOCH = 1000  # So many prefixes of sessions can bear more than the usual steps.
_FINAL_RATE_SHARE = 0.02  # The learning rate falls to nearly nothing, so the last steps settle.
_BLEND_SCALE = 2.0  # Standardised scores alone would start the softmax too flat.
_MIN_GAIN = 0.004  # What a column of noise may seem to add to the log likelihood.
_STRONG_SHARE = 0.75  # A component with this share of the best one's NDCG stays, unless it harms.


class _Schedule(NamedTuple):
    steps: int
    learning_rate: float
    total_l2: float
    """Divided by the number of users, so it acts as a prior that more data outweighs."""


_USUAL = _Schedule(2500, 0.025, 3.0)
# One period is a small sample of all periods, so its ranker is held close to linear.
_ONE_PERIOD = _Schedule(1000, 0.02, 5000.0)


def equal_blend(
    is_blended: Array, random: np.random.Generator, priors: Array | float = 0
) -> Weights:
    """Return a ranker that takes the mean of the marked features, and adds others by `priors`.

    Training starts from it, and a tiny log gets nothing more.
    """
    width = len(is_blended)
    bypass = _BLEND_SCALE * is_blended / max(1, is_blended.sum()) + priors
    weights = {
        "hidden1_weight": random.normal(0, width**-0.5, (width, _HIDDEN_UNITS)),
        "hidden1_bias": np.zeros(_HIDDEN_UNITS),
        "output_weight": np.concatenate([bypass, np.zeros(_HIDDEN_UNITS)]),
        "output_bias": np.zeros(1),
    }
    return {name: array.astype(np.float32) for name, array in weights.items()}


def collect_groups(
    builder: FeatureBuilder, task: HoldoutTask, seed: int, run: Run
) -> RankingGroups:
    """Return the features of each user's targets and sampled negatives."""

    if task.histories:
        builder = builder.for_cold_start(task.histories)

    def collect(span: slice) -> RankingGroups:
        rows = np.arange(span.start, span.stop)
        random = np.random.default_rng([seed, span.start])
        advance(len(rows) / len(task.users))
        targets, excluded = task.targets.take(rows), task.excluded.take(rows)
        own = task.own and task.own.take(rows)
        return ranking_groups(builder, task.users[span], targets, excluded, random, own)

    with run.bar("Fusion: scoring the held-out rows") as advance:
        jobs = spans(len(task.users), builder.users_per_job)
        return RankingGroups.joined(in_parallel(collect, jobs, run.threads))


@dataclass(frozen=True)
class RankerTraining:
    """Trains one task's ranker on the features of any set of components."""

    task_name: str
    groups: RankingGroups
    owners: Array
    """The name of the component that each feature comes from, or "" if there is none."""
    seed: int
    threads: int
    is_one_period: bool = False
    """All users' held-out rows lie in the same span of time."""
    priors: Array | float = 0
    """The weight that each feature starts from, beside the equal blend of the components."""

    def fit(self, components: list[str], muted: Collection[str] = ()) -> Weights:
        """Return the mean of a few networks as one, with no inputs from other components.

        The features of the `muted` components keep their places, with weights of zero.
        """
        inputs = self._inputs(components)
        stored = self._inputs([*components, *muted])

        def member(number: int) -> Weights:
            return replace(self, seed=self.seed + number)._train(inputs, self._users).weights()

        members = in_parallel(member, range(_ENSEMBLE_SIZE), self.threads)
        # A feature that was always zero still has its random weights, and may not be zero in use.
        is_unseen = ~self.groups.features.any(0)
        for one in members:
            one["hidden1_weight"][is_unseen] = 0
        outputs = np.array([one["output_weight"] for one in members]) / np.float32(_ENSEMBLE_SIZE)
        bypasses, hidden_outputs = np.hsplit(outputs, [len(inputs)])
        hidden_weights = np.hstack([one["hidden1_weight"] for one in members])
        return {
            "hidden1_weight": (hidden_weights * inputs[:, None])[stored],
            "hidden1_bias": np.hstack([one["hidden1_bias"] for one in members]),
            "output_weight": np.append((bypasses.sum(0) * inputs)[stored], hidden_outputs),
            "output_bias": np.zeros(1, np.float32),
        }

    def cross_validate(self, components: list[str]) -> Array:
        """Return each user's loss and NDCG, under a ranker trained on the other half of them."""
        inputs = self._inputs(components)

        def fold(half: int) -> Array:
            trainer = self._train(inputs, self._users[1 - half :: 2], _TRIAL_STEPS)
            return trainer.evaluate(self._users[half::2].copy())

        return np.concatenate(in_parallel(fold, range(2), self.threads))

    def ndcg_alone(self, component: str) -> float:
        """Return the NDCG of ranking by a component's best feature and nothing else."""
        trainer = RankerTrainer(self.groups, self.owners == component, _HIDDEN_UNITS, 0.0)
        best = 0.0
        for feature in np.flatnonzero(self.owners == component):
            only = np.arange(len(self.owners)) == feature
            trainer.load(equal_blend(only, np.random.default_rng(0)))
            best = max(best, float(trainer.evaluate(self._users)[:, 1].mean()))
        return best

    @property
    def _users(self) -> Array:
        return np.arange(len(self.groups.positives))

    def _inputs(self, components: list[str]) -> Array:
        return np.isin(self.owners, [*components, ""])

    def _train(self, inputs: Array, users: Array, max_steps: int | None = None) -> RankerTrainer:
        random = np.random.default_rng(self.seed)
        schedule = _ONE_PERIOD if self.is_one_period else _USUAL
        trainer = RankerTrainer(self.groups, inputs, _HIDDEN_UNITS, schedule.total_l2 / len(users))
        trainer.load(equal_blend(inputs & (self.owners != ""), random, self.priors))
        most_epochs = max(_MIN_EPOCHS, len(users) // _USERS_PER_LATE_EPOCH)
        max_examples = max(schedule.steps * _BATCH_SIZE, most_epochs * len(users))
        max_examples = max_steps * _BATCH_SIZE if max_steps else max_examples
        epochs = max(_MIN_EPOCHS, len(users) // _USERS_PER_EPOCH)
        epochs = min(epochs, 1 + max_examples // len(users))
        order = np.concatenate([random.permutation(users) for _ in range(epochs)])[:max_examples]
        decay = np.linspace(1, _FINAL_RATE_SHARE, math.ceil(len(order) / _BATCH_SIZE))
        trainer.train(order, _BATCH_SIZE, schedule.learning_rate * decay)
        return trainer


def select_components(
    trainings: Collection[RankerTraining], components: list[str], required: Collection[str]
) -> tuple[float, list[dict[str, Any]]]:
    """Drop the component that adds least, for as long as one adds nothing beyond noise.

    The tasks count equally. Returns the NDCG of those that are kept, and a row on each component.
    """

    def losses_and_ndcgs(some: list[str]) -> Array:
        """Return two rows with a column for each user of each task, scaled to sum to the mean."""
        by_task = [training.cross_validate(some) for training in trainings]
        return np.concatenate([users / len(users) / len(by_task) for users in by_task]).T

    alone = {
        name: float(np.mean([training.ndcg_alone(name) for training in trainings]))
        for name in components
    }
    kept = list(components)
    ablations = {}
    useless = kept
    while True:
        losses, ndcgs = losses_and_ndcgs(kept)
        # Dropping a part only makes the others more needed, so only the doubtful are tried again.
        doubtful, useless = [name for name in useless if name in kept], []
        for name in doubtful:
            other_losses, other_ndcgs = losses_and_ndcgs([one for one in kept if one != name])
            gains = other_losses - losses
            ablations[name] = {"without": float(other_ndcgs.sum()), "gain": float(gains.sum())}
            noise = _MIN_GAIN + gains.std() * math.sqrt(len(gains))
            is_strong = alone[name] > _STRONG_SHARE * max(alone.values())
            if name not in required and gains.sum() < (0 if is_strong else noise):
                useless.append(name)
        if not useless or len(kept) == 1:
            break
        kept.remove(min(useless, key=lambda name: ablations[name]["gain"]))
    report = [
        {"part": name, "alone": alone[name], **ablations[name], "kept": name in kept}
        for name in components
    ]
    return float(ndcgs.sum()), report
