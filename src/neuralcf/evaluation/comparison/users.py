"""The test users: in bands by how active they are, and a few of them as examples."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from neuralcf.arrays import Array
from neuralcf.data.ids import spell
from neuralcf.data.training_data import TrainingData
from neuralcf.evaluation.protocols import Evaluator

_BANDS = 5
_ITEMS_SHOWN = 10

NamedList: TypeAlias = list[tuple[str, bool]]


def history_lengths(exam: Evaluator, known: TrainingData) -> Array:
    """How many items each test user has in training."""
    lengths = np.zeros(len(exam.user_ids), np.int64)
    lengths[exam.rankable] = known.seen.lengths[exam.users]
    return lengths


def activity_bands(lengths: Array) -> dict[str, Array]:
    """Marks for each fifth of the users, by length. Ties stay together, and new users apart."""
    rising = np.sort(lengths[lengths > 0])
    tops = [fifth[-1] for fifth in np.array_split(rising, _BANDS) if len(fifth)]
    numbers, bands = np.searchsorted([0, *tops], lengths), {}
    for marks in (numbers == number for number in np.unique(numbers)):
        least, most = lengths[marks].min(), lengths[marks].max()
        bands[f"{least:,}" if least == most else f"{least:,}-{most:,}"] = marks
    return bands


def sample_rows(exams: Iterable[Evaluator], count: int, random_state: int) -> Array:
    """Draw test users for whom every exam has a known test item, as places in `user_ids`.

    They are drawn before any model is measured, so that none is flattered.
    """
    answerable = [np.flatnonzero(exam.rankable)[exam.targets.lengths > 0] for exam in exams]
    rows = reduce(np.intersect1d, answerable)
    return np.random.default_rng(random_state).permutation(rows)[:count]


def sample_lists(
    rows: Array, exam: Evaluator, known: TrainingData, lists: Array
) -> list[NamedList]:
    """Name the items in the sampled users' lists. `lists` has a row for each of `exam.users`."""
    named = []
    for place in _places(rows, exam):
        targets = exam.targets.take(np.array([place])).indices
        top = lists[place, :_ITEMS_SHOWN]
        named.append([(_name(known, item), item in targets) for item in top[top >= 0]])
    return named


class Sample(NamedTuple):
    """One user's items by name, or by id where they have none."""

    user: str | None
    """The user's id, only if it was asked for."""
    history: list[str]
    """The newest items, newest first."""
    history_length: int
    test_items: list[str]
    test_length: int
    lists: dict[str, NamedList]
    """Each model's recommendations, and whether each is a test item."""

    @classmethod
    def each_of(
        cls, rows: Array, exam: Evaluator, known: TrainingData, show_user_ids: bool
    ) -> "list[Sample]":
        """Return the sampled users' histories and test items, as yet without any model's lists."""
        samples = []
        for place in _places(rows, exam):
            user = exam.users[[place]]
            targets = exam.targets.take(np.array([place])).indices
            newest = list(dict.fromkeys(known.histories.timeline.lists.take(user).indices[::-1]))
            sample = cls(
                user=spell(known.user_ids.take(user)[0]) if show_user_ids else None,
                history=[_name(known, item) for item in newest[:_ITEMS_SHOWN]],
                history_length=len(newest),
                test_items=[_name(known, item) for item in targets[:_ITEMS_SHOWN]],
                test_length=len(targets),
                lists={},
            )
            samples.append(sample)
        return samples


def _places(rows: Array, exam: Evaluator) -> Array:
    """Turn places in `exam.user_ids` into places in `exam.users`, which has only known users."""
    return np.asarray(np.cumsum(exam.rankable)[rows] - 1)


def _name(known: TrainingData, item: int) -> str:
    given = "" if known.item_names is None else known.item_names[item]
    return given or spell(known.item_ids.values[item])
