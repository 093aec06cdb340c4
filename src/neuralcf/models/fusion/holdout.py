"""The rows that the parts do not see at first, so that the heads can learn what they are worth.

They have to resemble what the model will be asked. With times there are two questions: what someone
takes `next`, perhaps in the same basket, and what people take in the `period` to come. Without
times there is only the first: which other items belong with a history.
"""

from typing import NamedTuple

import numpy as np

from neuralcf.arrays import Array, Codes, Lists
from neuralcf.data.interactions import Interactions
from neuralcf.data.splits import chronology
from neuralcf.training.validation import some_users

_PERIOD_SHARE = 0.08
_MOST_RANDOM_ROWS, _ROWS_FOR_EACH = 3, 12
_MOST_TARGETS = 30
_FEWEST_USERS = 20  # With fewer, a head would learn noise.
_LEAST_REPEATS = 0.01


def hold_out(events: Interactions, horizon: str, random: np.random.Generator) -> dict[str, Array]:
    """For each question, marks on the rows that answer it."""
    if not events.has_order:
        return {"next": some_users(events, _random_pairs(events, random), random)}
    # Everyone's latest rows go, or the signals of what is popular lately would see the future.
    from_then_on = np.cumsum(np.bincount(events.moments)[::-1])[::-1]
    period = (from_then_on <= _PERIOD_SHARE * len(events))[events.moments] & (horizon != "next")
    before = np.bincount(events.users[~period], minlength=events.n_users)
    if len(np.unique(events.users[period & (before > 0)[events.users]])) < _FEWEST_USERS:
        period, before = np.zeros_like(period), events.timeline.lists.lengths
    elif horizon == "period":
        return {"period": period}
    newest = np.zeros(len(events), bool)
    places = events.timeline.lists.starts[:-1] + before - 1
    newest[chronology(events, random)[places[before > 1]]] = True
    return {"next": some_users(events, newest, random)} | (
        {"period": period} if period.any() else {}
    )


def _random_pairs(events: Interactions, random: np.random.Generator) -> Array:
    seen = events.seen
    order = np.argsort(seen.owners + random.random(len(seen.codes)))
    wanted = np.clip(seen.lengths // _ROWS_FOR_EACH, seen.lengths > 1, _MOST_RANDOM_ROWS)
    held = np.empty(len(order), bool)
    held[order] = np.arange(len(order)) < np.repeat(seen.starts[:-1] + wanted, seen.lengths)
    return held[events.pairs]


class Question(NamedTuple):
    """For each user, the items to rank high and the items that are no rivals to them."""

    users: Codes
    targets: Lists
    barred: Lists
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
        again = rest.seen.has(answers.owners, answers.codes, n_items)
        repeating = name == takes_repeats and bool(again.sum() > _LEAST_REPEATS * len(again))
        sampled = random.random(len(again)) * answers.lengths[answers.owners] < _MOST_TARGETS
        targets = answers.where(sampled & (repeating | ~again))
        users = np.flatnonzero(targets.lengths).astype(np.int32)
        if len(users) >= _FEWEST_USERS:
            answered = np.bincount(events.users[rows], minlength=events.n_users) > 0
            barred = answers if repeating else events.seen
            questions[name] = Question(
                users, targets.take(users), barred.take(users), repeating, answered
            )
    return questions
