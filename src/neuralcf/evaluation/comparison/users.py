"""The test users: in bands by how active they are, and a few of them as examples."""

from typing import NamedTuple

import numpy as np

from neuralcf.arrays import Array
from neuralcf.data.ids import spell
from neuralcf.data.interactions import Interactions
from neuralcf.evaluation.protocols import Exam
from neuralcf.models.learned import Known

_BANDS = 5
_ITEMS_SHOWN = 10


def history_lengths(exam: Exam, known: Known) -> Array:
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


def sample_places(exam: Exam, count: int, random_state: int) -> Array:
    """Places in `exam.users`, drawn before any model is trained so that none is flattered."""
    answerable = np.flatnonzero(exam.targets.lengths)
    return np.random.default_rng(random_state).permutation(answerable)[:count]


class Sample(NamedTuple):
    """One user's items by name, or by id where they have none."""

    user: str
    history: list[str]
    """The newest items, newest first."""
    history_length: int
    test_items: list[str]
    test_length: int
    lists: dict[str, list[tuple[str, bool]]]
    """Each model's recommendations, and whether each is a test item."""

    @classmethod
    def each_of(
        cls, places: Array, exam: Exam, train: Interactions, lists: dict[str, Array]
    ) -> "list[Sample]":
        def name(item: int) -> str:
            given = "" if train.item_names is None else train.item_names[item]
            return given or spell(train.item_ids.values[item])

        def sample(number: int) -> Sample:
            place = places[number : number + 1]
            user, targets = exam.users[place], exam.targets.take(place).codes
            newest = list(dict.fromkeys(train.timeline.lists.take(user).codes[::-1]))
            tops = {label: rows[number, :_ITEMS_SHOWN] for label, rows in lists.items()}
            return cls(
                user=spell(train.user_ids.values[user[0]]),
                history=list(map(name, newest[:_ITEMS_SHOWN])),
                history_length=len(newest),
                test_items=list(map(name, targets[:_ITEMS_SHOWN])),
                test_length=len(targets),
                lists={
                    label: [(name(item), item in targets) for item in top[top >= 0]]
                    for label, top in tops.items()
                },
            )

        return [sample(number) for number in range(len(places))]
