"""The rows that the parts do not see at first, so that the heads can learn what they are worth.

They have to resemble what the model will be asked. With times there are two questions: what someone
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

_PERIOD_SHARE, _LONGEST_PERIOD = 0.08, 0.5  # Of the rows. Coarse times may need the longer.
_MOST_RANDOM_ROWS, _ROWS_FOR_EACH = 3, 12
_MOST_TARGETS = 30
_FEWEST_USERS = 20  # With fewer, a head would learn noise.
_LEAST_REPEATS = 0.01


def hold_out(events: Interactions, horizon: str, random: np.random.Generator) -> dict[str, Array]:
    """For each question, marks on the rows that answer it."""
    period = None if horizon == "next" else _period(events)
    if horizon == "period":
        if period is None:
            raise SettingError(
                f'horizon "period" needs times, and {_FEWEST_USERS} users with rows both before '
                "and in the log's last period"
            )
        return {"period": period}
    if not events.has_order:
        return {"next": some_users(events, _random_rows(events, random), random)}
    if period is None:
        return {"next": _newest(events, np.ones(len(events), bool), random)}
    return {"next": _newest(events, ~period, random), "period": period}


def _period(events: Interactions) -> Array | None:
    """Everyone's latest rows go, or the signals of what is popular lately would see the future."""
    if not events.has_order:
        return None
    shares = np.cumsum(bincount(events.moments, len(events.clock))[::-1])[::-1] / len(events)
    period = (shares <= np.clip(shares[-1], _PERIOD_SHARE, _LONGEST_PERIOD))[events.moments]
    later = bincount(events.users[period], events.n_users)
    returning = np.count_nonzero((later > 0) & (later < events.by_user.lengths))
    return period if returning >= _FEWEST_USERS else None


def _newest(events: Interactions, among: Array, random: np.random.Generator) -> Array:
    """Each user's newest row of those that `among` marks, which are the older, and its copies."""
    counts, users = bincount(events.users[among], events.n_users), events.users
    newest, same = newest_rows(events, random, among), (counts > 1)[users]
    for column in events.items, events.moments:
        same &= column == column[newest][users]
    return some_users(events, same, random)


def _random_rows(events: Interactions, random: np.random.Generator) -> Array:
    """A few rows of each user. Half of the users lose every row of those items, making them new."""
    counts, users = np.bincount(events.users), events.users
    wanted = np.clip(counts // _ROWS_FOR_EACH, counts > 1, _MOST_RANDOM_ROWS)
    held = np.empty(len(events), bool)
    ends = np.cumsum(counts) - counts + wanted
    order = random.permutation(len(events))
    held[order[np.argsort(users[order], kind="stable")]] = np.arange(len(events)) < ends[users]
    pairs = events.pairs
    whole = (np.bincount(pairs, held) > 0)[pairs] & (random.random(events.n_users) < 0.5)[users]
    return np.asarray(held | whole)


class Question(NamedTuple):
    """For each user, the items to rank high and the items that are no rivals to them."""

    users: Codes
    targets: CSR
    barred: CSR
    repeating: bool
    """People take things again, so their own items compete too."""
    answered: Array
    """Marks every user who has a held-out row, chosen for the question or not."""


def questions_of(
    events: Interactions, rest: Interactions, held: dict[str, Array], random: np.random.Generator
) -> dict[str, Question]:
    """Those that enough users answer."""
    questions, n_items = {}, events.n_items
    # A basket holds an item once, so `next` would learn that nothing recent is ever taken again.
    takes_repeats = "period" if "period" in held else "next"
    for name, rows in held.items():
        asked = some_users(events, rows & (rest.seen.lengths > 0)[events.users], random)
        answers = events.masked(asked).seen
        again = rest.seen.has(answers.rows, answers.indices, n_items)
        repeating = name == takes_repeats and bool(again.sum() > _LEAST_REPEATS * len(again))
        sampled = random.random(len(again)) * answers.lengths[answers.rows] < _MOST_TARGETS
        targets = answers.where(sampled & (repeating | ~again))
        users = np.flatnonzero(targets.lengths).astype(np.int32)
        if len(users) >= _FEWEST_USERS:
            answered = np.bincount(events.users[rows], minlength=events.n_users) > 0
            barred = answers if repeating else events.seen
            questions[name] = Question(
                users, targets.take(users), barred.take(users), repeating, answered
            )
    return questions
