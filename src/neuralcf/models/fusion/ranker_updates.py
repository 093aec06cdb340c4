"""Keeping the `period` ranker current. An update's rows are a holdout that no part has seen yet."""

from collections.abc import Callable

import numpy as np

from neuralcf.arrays import Weights
from neuralcf.data.merging import pair_places, with_rows
from neuralcf.engines.cpu.fusion.features import FeatureBuilder
from neuralcf.engines.cpu.fusion.ranker_trainer import RankerTrainer
from neuralcf.engines.cpu.sampling import new_key
from neuralcf.models.fusion.ranker_training import collect_groups
from neuralcf.models.fusion.spec import ScoringSpec
from neuralcf.models.fusion.tasks import HoldoutTask, holdout_tasks
from neuralcf.persistence.archive import under
from neuralcf.training.delta import Delta
from neuralcf.training.replay import rows_of
from neuralcf.training.run import Run

# An update with less of the log spans too short a time: its rows mostly go on with a visit.
_MIN_SHARE = 0.0005
_FULL_RATE_SHARE = 0.004  # Below it the steps shrink, so that frequent updates move it no faster.
_RATES = np.linspace(0.004, 0.0008, 4)
_MAX_USERS = 500  # Enough for the direction of so few steps.


def updated_ranker(
    weights: Weights,
    builder_before: Callable[[], FeatureBuilder],
    delta: Delta,
    spec: ScoringSpec,
    random: np.random.Generator,
    run: Run,
) -> Weights:
    """Return the weights of the `period` ranker that change, after a few steps on the new rows.

    How much trends count against habits shifts with the season. Only the linear bypass follows
    that: when the hidden layer did too, it lost on the items that people take again.
    """
    ranker = under("period", weights)
    if not ranker or spec.own_clocks or delta.share < _MIN_SHARE or not delta.before.times:
        return {}
    task = _period_task(delta, random)
    if task is None or task.has_repeats != ("repeats" in weights):
        return {}
    groups = collect_groups(builder_before(), task, new_key(random), run)
    width, hidden = ranker["hidden1_weight"].shape
    output = ranker["output_weight"].copy()
    inputs = output[:width] != 0  # A part that was dropped stays without a say.
    trainer = RankerTrainer(groups, inputs, hidden, l2=0.0)
    trainer.load(ranker)
    users = np.arange(len(task.users))
    rates = _RATES * min(1, delta.share / _FULL_RATE_SHARE)
    trainer.train(np.tile(users, len(rates)), len(users), rates)
    output[:width][inputs] = trainer.weights()["output_weight"][:width][inputs]
    return {"period.output_weight": output}


def _period_task(delta: Delta, random: np.random.Generator) -> HoldoutTask | None:
    """Return the task in which some known users' old rows predict their new rows of known items."""
    before, after = delta.before, delta.after
    lists = after.timeline.lists
    old_lengths = with_rows(before.timeline.lists, lists.size).lengths
    returning = np.flatnonzero((old_lengths > 0) & (lists.lengths > old_lengths))
    counts = np.zeros(lists.size, np.int64)
    users = random.permutation(returning)[:_MAX_USERS]
    counts[users] = lists.lengths[users]
    events = rows_of(after, counts)
    assert events.times is not None

    last_old = after.timeline.moments[(lists.indptr[:-1] + old_lengths - 1)[events.users]]
    is_new = events.times > last_old
    # If a user's new rows came late, their last rows are old ones, which the parts have learned.
    is_old_pair = ~np.isin(pair_places(after.seen, events.users, events.items), delta.fresh)
    keep = ~np.isin(events.users, events.users[is_new & is_old_pair])
    keep &= np.isin(events.items, np.flatnonzero(~before.is_new))
    events, is_new = events.masked(keep), is_new[keep]
    if not is_new.any():
        return None
    return holdout_tasks(events, events.masked(~is_new), {"period": is_new}, random).get("period")
