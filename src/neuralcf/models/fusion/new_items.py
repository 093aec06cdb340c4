"""How far to trust the items that have content but no rows.

Each task gets a second ranker, which reads only content's features and scores the new items. It
learns from the task's held-out rows as if every item were new, and from a share of the items that
is held out of all histories. One offset then sets how many slots new items get, so that they
neither flood the lists nor vanish from them.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from neuralcf.arrays import Array, Weights, bincount
from neuralcf.data.training_data import Log, TrainingData
from neuralcf.engines.cpu.fusion.features import FeatureBuilder
from neuralcf.engines.cpu.fusion.new_items import NewItemRanker
from neuralcf.engines.cpu.fusion.ranker_trainer import RankingGroups
from neuralcf.engines.cpu.fusion.scoring import FusionScorer, Ranker
from neuralcf.engines.cpu.ranking.top_k import best_of
from neuralcf.engines.cpu.sampling import new_key
from neuralcf.engines.cpu.threads import in_parallel, spans
from neuralcf.engines.scorer import Scorer
from neuralcf.event_types import Role
from neuralcf.models.fusion.content import CONTENT, strength_of
from neuralcf.models.fusion.features import feature_owners
from neuralcf.models.fusion.ranker import check_ranker
from neuralcf.models.fusion.ranker_training import RankerTraining, collect_groups, equal_blend
from neuralcf.models.fusion.spec import ScoringSpec
from neuralcf.models.fusion.tasks import TASKS, HoldoutTask
from neuralcf.persistence.archive import prefixed, under
from neuralcf.persistence.layout import require_floats
from neuralcf.timeline import Histories
from neuralcf.training.delta import Delta
from neuralcf.training.run import Run

NEW_ITEMS = "new_items"
"""These rankers' weights are stored under this name, and then their task's."""

_OFFSET = f"{NEW_ITEMS}.offset"
_HIDDEN_SHARE = 0.2
_MAX_USERS = 5000
_MAX_ITEMS = 100  # Of a longer history, about this many may be targets.
_LIST_LENGTH = 10
_SAMPLE_USERS = 500
_USERS_PER_JOB = 25
_TRIAL_OFFSET = -8.0  # So low that new items do not change how the others' scores are mixed.
_MARGIN = 1e-3  # Wins the last slot, whatever the rounding.
# A model is taken to serve for this share of its log, and the share of launches is the mean over
# periods of that length which start at these points.
_HORIZON = 0.2
_PERIOD_STARTS = (0.5, 0.6, 0.7, 0.8)
_LAUNCHED = 0.5  # Of the launches to come, the share taken to be in the table and on sale.
_MIN_LAUNCH_SHARE = 0.01  # A log may show no launches, and yet its table has new items.
# The least and the most of all slots that are given beyond merit, if content tells something.
# They are the last of their lists, and the most costs about 1% of the hits.
_GIVEN_SHARES = (0.001, 0.03)
_NO_FLOOD_SHARE = 0.005  # However few the new items are, they may win this much on merit.


def train_rankers(
    trainings: Iterable[RankerTraining],
    builder: FeatureBuilder,
    data: TrainingData,
    spec: ScoringSpec,
    random: np.random.Generator,
    run: Run,
) -> Weights:
    """Return each task's ranker for new items, and an offset that no item has called for yet."""
    inputs = _inputs(spec)
    by_content = builder._replace(
        scores=builder.scores.only(inputs),
        pair_features=builder.pair_features.only([]),
        item_features=builder.item_features[:0],
        cold_fallback=None,
        aversion=None,
    )
    of_hidden = _groups_of_hidden_items(by_content, data, random, run)
    weights = {_OFFSET: np.zeros(1, np.float32)}
    for training in trainings:
        groups = RankingGroups.joined([_as_if_new(training.groups, spec), *of_hidden])
        if len(groups.positives):
            own = replace(training, groups=groups, owners=training.owners[inputs], priors=0)
            ranker = own.fit([CONTENT])
        else:  # Everyone takes one item again and again.
            ranker = equal_blend(np.ones(len(inputs), bool), random)
        weights |= prefixed(f"{NEW_ITEMS}.{training.task_name}", ranker)
    return weights


def _inputs(spec: ScoringSpec) -> Array:
    """Return the places of the features that come from content."""
    return np.flatnonzero(feature_owners(spec) == CONTENT)


def _as_if_new(groups: RankingGroups, spec: ScoringSpec) -> RankingGroups:
    """Return the groups with only content's features, and without the items that users have met."""
    is_own = groups.features[:, np.isin(spec.feature_names, spec.pair_features)].any(1)
    users = np.repeat(np.arange(len(groups.positives)), np.diff(groups.starts))
    is_target = np.arange(len(users)) < (groups.starts[:-1] + groups.positives)[users]
    positives = bincount(users[is_target & ~is_own], len(groups.positives))
    negatives = bincount(users[~is_target & ~is_own], len(groups.positives))
    stays = (positives > 0) & (negatives > 0)
    rows = ~is_own & stays[users]
    starts = np.append(0, np.cumsum((positives + negatives)[stays]))
    features = groups.features[np.ix_(rows, _inputs(spec))]
    return RankingGroups(starts, positives[stays], features, groups.corrections[rows])


def _groups_of_hidden_items(
    builder: FeatureBuilder, data: TrainingData, random: np.random.Generator, run: Run
) -> list[RankingGroups]:
    """Hide some items from every history, and return the groups in which users find theirs."""
    is_hidden = random.random(data.n_items) < _HIDDEN_SHARE
    users = random.permutation(np.flatnonzero(data.seen.lengths > 1))[:_MAX_USERS]
    histories = data.histories.take(users)
    liked = histories.learned([Role.TARGET]).seen
    is_sampled = random.random(len(liked.indices)) * liked.lengths[liked.rows] < _MAX_ITEMS
    targets = liked.where(is_hidden[liked.indices] & is_sampled)
    timeline = histories.timeline
    visible = Histories.of_timeline(timeline.where(~is_hidden[timeline.lists.indices]))
    rows = np.flatnonzero((targets.lengths > 0) & (visible.seen.lengths > 0))
    if not len(rows):
        return []
    task = HoldoutTask(
        users=np.arange(len(rows), dtype=np.int32),
        targets=targets.take(rows),
        excluded=histories.seen.take(rows),
        has_repeats=False,
        has_held_out_row=np.zeros(0, bool),
        histories=visible.take(rows),
    )
    groups = collect_groups(builder, task, new_key(random), run)
    return [groups._replace(features=groups.features[:, : len(builder.scores)])]


def with_new_items(
    scorer: FusionScorer, weights: Weights, data: TrainingData, spec: ScoringSpec
) -> FusionScorer:
    """Return a scorer that gives the new items, if there are any, to their own rankers."""
    if _OFFSET not in weights or not data.is_new.any():
        return scorer

    def extended(ranker: Ranker) -> Ranker:
        own = under(f"{NEW_ITEMS}.{ranker.horizon}", weights)
        by_content = Ranker.of(own, ranker.weight_of, ranker.scores_seen, ranker.horizon)
        offset = float(weights[_OFFSET][0])
        return ranker._replace(
            for_new_items=NewItemRanker(data.is_new, _inputs(spec), by_content, offset)
        )

    builder = scorer.builder._replace(is_new=data.is_new)
    rankers = list(map(extended, scorer.rankers))
    # A first stage would judge new items by scores that mean nothing for them.
    return scorer.replace(builder=builder, rankers=rankers, first_stage=None)


def check(weights: Weights, spec: ScoringSpec) -> None:
    """Raise KeyError or ValueError unless a file's rankers for new items fit its features."""
    if _OFFSET in weights:
        require_floats(weights, [(_OFFSET, (1,))])
        for task in TASKS:
            if under(task, weights):
                check_ranker(under(f"{NEW_ITEMS}.{task}", weights), len(_inputs(spec)))


def launch_share(events: Log) -> float:
    """Return the share of a period's rows that go to items with none before it, on average."""
    if not events.has_order:
        return 0.0
    (_, all_items), moments, *_ = events.timeline
    sizes = bincount(moments, moments.max() + 1)
    places = ((np.cumsum(sizes) - sizes) / len(moments)).astype(np.float32)[moments]
    launches = np.ones(events.n_items, np.float32)
    np.minimum.at(launches, all_items, places)
    of_launches = of_all = 0
    for start in _PERIOD_STARTS:
        items = all_items[(places >= start) & (places < start + _HORIZON)]
        of_launches += int(np.count_nonzero(launches[items] >= start))
        of_all += len(items)
    return of_launches / max(1, of_all)


def calibrated(
    scorer_of: Callable[[Weights, TrainingData], Scorer],
    weights: Weights,
    delta: Delta,
    random: np.random.Generator,
    threads: int,
) -> Weights:
    """Return the weights with the offset at which new items get the slots that they can expect.

    A new item is expected to do as well as an average one, but all together only in proportion to
    the log's launches. Chances that are right on average may still fill too many slots, or be
    spread too thinly to reach any. So the slots are counted on a sample of lists.
    """
    data = delta.after
    is_new = data.is_new
    if _OFFSET not in weights or not is_new.any():
        return weights

    def with_offset(offset: float) -> Weights:
        return weights | {_OFFSET: np.array([offset], np.float32)}

    by_count = is_new.sum() / (~is_new).sum()
    expected = min(by_count, max(_LAUNCHED * launch_share(data), _MIN_LAUNCH_SHARE))
    by_merit = math.log(expected / by_count)

    users = random.permutation(np.flatnonzero(data.seen.lengths))[:_SAMPLE_USERS].astype(np.int32)
    scorer = scorer_of(with_offset(_TRIAL_OFFSET), data)
    jobs = spans(len(users), _USERS_PER_JOB)
    gaps = np.concatenate(in_parallel(lambda job: _gaps(scorer, users[job], data), jobs, threads))
    if not len(gaps):
        return with_offset(by_merit)
    gaps.sort()

    def offset_for(share: float) -> float:
        slots = math.ceil(share * len(users) * _LIST_LENGTH)
        return _TRIAL_OFFSET + float(gaps[min(slots, len(gaps)) - 1]) + _MARGIN

    given = np.clip(expected, *_GIVEN_SHARES) * strength_of(under(CONTENT, weights))
    most = max(expected, _NO_FLOOD_SHARE)
    return with_offset(np.clip(by_merit, offset_for(given), offset_for(most)))


def _gaps(scorer: Scorer, users: Array, data: TrainingData) -> Array:
    """Return, for each slot of these users' lists, how far new items must rise to take it."""
    items, scores = scorer.candidates(users, _LIST_LENGTH)
    had = data.had.take(users)
    old, new = (
        best_of(scores, items, data.n_items, _LIST_LENGTH, excluded=had, barred=barred)
        for barred in (data.is_new, ~data.is_new)
    )
    is_contested = (old.items[:, ::-1] >= 0) & (new.items >= 0)
    return np.asarray(old.scores[:, ::-1][is_contested] - new.scores[is_contested])
