"""The rows that the components do not see at first, and that the rankers learn from.

They have to resemble what the model will be asked. With times there are two tasks: what someone
takes `next`, perhaps in the same basket, and what people take in the `period` to come. Without
times there is only the first: which other items belong with a history.
"""

from typing import NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Array, Codes, bincount
from neuralcf.data.interactions import Interactions
from neuralcf.data.splits import newest_rows
from neuralcf.errors import SettingError
from neuralcf.training.validation import some_users

TASKS = ("next", "period")
"""Each task has a ranker, whose weights are stored under the task's name."""

_PERIOD_SHARE = 0.08  # Of the rows: enough to learn from, and little for the components to miss.
_MAX_PERIOD_SHARE = 0.5  # Coarse times may need a longer period, but half must stay for training.
# Without times, a long history can spare a few rows and still look like itself.
_MAX_RANDOM_ROWS = 3
_ROWS_PER_RANDOM_ROW = 12
_MAX_TARGETS = 30  # Of one user, on average, so that a busy user's ranking group stays small.
_MIN_USERS = 20  # With fewer, a ranker would learn noise.
_MIN_REPEAT_SHARE = 0.01  # Of the targets. Fewer repeats are too few to learn their features from.


class HoldoutTask(NamedTuple):
    """What one ranker learns from. `targets` and `excluded` have a row for each of `users`."""

    users: Codes
    targets: CSR
    """The items to rank high."""
    excluded: CSR
    """The items that are never negatives."""
    has_repeats: bool
    """People take things again, so a user's own items can be targets and negatives."""
    has_held_out_row: Array
    """Marks every user of the log who has a held-out row, among `users` or not."""


def hold_out(events: Interactions, horizon: str, random: np.random.Generator) -> dict[str, Array]:
    """Return a mask of the held-out rows for each task."""
    period = None if horizon == "next" else _last_period(events)
    if horizon == "period":
        if period is None:
            raise SettingError(
                f'horizon "period" needs times, and {_MIN_USERS} users with rows both before '
                "and in the log's last period"
            )
        return {"period": period}
    if not events.has_order:
        return {"next": some_users(events, _random_rows(events, random), random)}
    if period is None:
        return {"next": _newest(events, np.ones(len(events), bool), random)}
    return {"next": _newest(events, ~period, random), "period": period}


def _last_period(events: Interactions) -> Array | None:
    """Mark the log's latest rows, or return None if too few users have rows on both sides.

    Every user's are marked, or the features of what is popular lately would see the future.
    """
    if not events.has_order:
        return None
    shares = np.cumsum(bincount(events.moments, len(events.clock))[::-1])[::-1] / len(events)
    period = (shares <= np.clip(shares[-1], _PERIOD_SHARE, _MAX_PERIOD_SHARE))[events.moments]
    later = bincount(events.users[period], events.n_users)
    returning = np.count_nonzero((later > 0) & (later < events.by_user.lengths))
    return period if returning >= _MIN_USERS else None


def _newest(events: Interactions, among: Array, random: np.random.Generator) -> Array:
    """Mark each user's newest row, and its duplicates, `among` the older rows of the log."""
    users = events.users
    counts = bincount(users[among], events.n_users)
    newest = newest_rows(events, random, among)
    held = (counts > 1)[users]
    for column in events.items, events.moments:
        held &= column == column[newest][users]
    return some_users(events, held, random)


def _random_rows(events: Interactions, random: np.random.Generator) -> Array:
    """Mark a few rows of each user. Half the users lose all rows of those items, which are new."""
    users = events.users
    counts = np.bincount(users)
    wanted = np.clip(counts // _ROWS_PER_RANDOM_ROW, counts > 1, _MAX_RANDOM_ROWS)
    held = np.empty(len(events), bool)
    ends = np.cumsum(counts) - counts + wanted
    order = random.permutation(len(events))
    held[order[np.argsort(users[order], kind="stable")]] = np.arange(len(events)) < ends[users]
    pairs = events.pairs
    whole = (np.bincount(pairs, held) > 0)[pairs] & (random.random(events.n_users) < 0.5)[users]
    return np.asarray(held | whole)


def holdout_tasks(
    events: Interactions, rest: Interactions, held: dict[str, Array], random: np.random.Generator
) -> dict[str, HoldoutTask]:
    """Return the tasks that have enough users. `rest` is the log without the `held` rows."""
    tasks = {}
    # A basket holds an item once, so `next` would learn that nothing recent is ever taken again.
    learns_repeats = "period" if "period" in held else "next"
    for name, rows in held.items():
        used_rows = some_users(events, rows & (rest.seen.lengths > 0)[events.users], random)
        pairs = events.masked(used_rows).seen
        is_repeat = rest.seen.has(pairs.rows, pairs.indices, events.n_items)
        repeats_are_common = bool(is_repeat.sum() > _MIN_REPEAT_SHARE * len(is_repeat))
        has_repeats = name == learns_repeats and repeats_are_common
        sampled = random.random(len(is_repeat)) * pairs.lengths[pairs.rows] < _MAX_TARGETS
        targets = pairs.where(sampled & (has_repeats | ~is_repeat))
        users = np.flatnonzero(targets.lengths).astype(np.int32)
        if len(users) >= _MIN_USERS:
            excluded = pairs if has_repeats else events.seen
            tasks[name] = HoldoutTask(
                users=users,
                targets=targets.take(users),
                excluded=excluded.take(users),
                has_repeats=has_repeats,
                has_held_out_row=np.bincount(events.users[rows], minlength=events.n_users) > 0,
            )
    return tasks
