"""What a trained model keeps of its log."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neuralcf.arrays import CSR, Array, Floats, bincount, popularity
from neuralcf.data.features import Features
from neuralcf.data.ids import IdMap
from neuralcf.data.interactions import Interactions
from neuralcf.data.provenance import Reading
from neuralcf.event_types import EventTypes, Roles
from neuralcf.timeline import Histories, Timeline


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """The users and items of the training rows, and who has seen what."""

    user_ids: IdMap
    item_ids: IdMap
    seen: CSR
    """Each user's distinct items, of every type of event."""
    popularity: Floats
    """How many users have each item as a target."""
    item_names: Array | None
    reading: Reading
    times: Timeline | None
    """Kept if the log has an order, and either has types or the model uses the order."""
    typed_pairs: Timeline | None = None
    """For a log with types and no order: each user's items, once for each type that they have."""
    clock: Array
    """The times of the timeline's last moments. Any earlier moments have an order but no time."""
    confidences: Floats | None
    """The weight of each pair in `seen`, if the rows had weights and the model uses them."""
    features: dict[str, Features]
    """As in `Interactions`, but without the rows of the contexts."""
    newest_times: Array | None
    """The time of each user's newest row, in seconds; NaN where it is not known."""

    @classmethod
    def of(
        cls, events: Interactions, *, timed: bool = False, weighed: bool = False
    ) -> "TrainingData":
        """Return what to keep of a log: its order only if `timed`, its weights if `weighed`."""
        is_typed = events.kinds is not None  # Only their order tells whether a dislike stands.
        times = events.timeline if (timed or is_typed) and events.has_order else None
        return cls(
            user_ids=events.user_ids,
            item_ids=events.item_ids,
            seen=events.seen,
            popularity=events.popularity,
            item_names=events.item_names,
            reading=events.reading,
            times=times,
            typed_pairs=_typed_pairs(events) if is_typed and not times else None,
            clock=events.clock if times else np.empty(0, np.int64),
            confidences=events.seen_weights if weighed and events.weights is not None else None,
            features={
                side: features.take(slice(0)) if side == "context" else features
                for side, features in events.features.items()
            },
            newest_times=events.newest_times(),
        )

    @cached_property
    def histories(self) -> Histories:
        return Histories(self.seen, self.timeline)

    @cached_property
    def timeline(self) -> Timeline:
        return self.times or self.typed_pairs or Timeline.without_order(self.seen)

    @property
    def has_order(self) -> bool:
        return self.times is not None

    @property
    def event_types(self) -> EventTypes | None:
        """The log's types of event, or None if every row is a target."""
        rows = self.times or self.typed_pairs
        return rows.event_types if rows else None

    @cached_property
    def had(self) -> CSR:
        """Each user's items that lists leave out: all but those with only signals, as views."""
        return self.histories.had

    @cached_property
    def disliked(self) -> CSR:
        """Each user's items that have a dislike, and no target later than it."""
        return self.histories.disliked

    @property
    def without_features(self) -> "TrainingData":
        """The same with no features. It is made once, so its users share what it derives."""
        if self.features and "bare" not in self._views:
            self._views["bare"] = replace(self, features={})
        return self._views.get("bare", self)

    @cached_property
    def _views(self) -> "dict[object, TrainingData]":
        return {}

    def learned(self, roles: Roles, timed: bool) -> "TrainingData":
        """Return what `of` would keep of `Interactions.learned`, with its order if `timed`."""
        if self.event_types is None:
            return self
        key = frozenset(roles), timed
        if key not in self._views:
            seen, timeline, _ = self.histories.learned(roles)
            times = timeline if timed and self.times else None
            confidences = self.confidences
            if confidences is not None:
                confidences = confidences[self.seen.find(seen.rows, seen.indices, self.n_items)]
            self._views[key] = replace(
                self,
                seen=seen,
                popularity=popularity(seen, self.n_items),
                times=times,
                typed_pairs=None,
                clock=self.clock if times else self.clock[:0],
                confidences=confidences,
            )
        return self._views[key]

    @cached_property
    def is_new(self) -> Array:
        """Marks the items that have no row of any type, as those that only a table lists."""
        return np.asarray(bincount(self.seen.indices, self.n_items) == 0)

    @cached_property
    def by_popularity(self) -> Array:
        """The item codes, the most popular first."""
        return np.argsort(-self.popularity, kind="stable")

    @property
    def n_users(self) -> int:
        return len(self.user_ids)

    @property
    def n_items(self) -> int:
        return len(self.item_ids)


Log = Interactions | TrainingData
"""A log, as it was read or as a model keeps it."""


def _typed_pairs(events: Interactions) -> Timeline:
    """Return the rows of a log without an order, less the repeats of one pair and type."""
    timeline = events.timeline
    assert timeline.kinds is not None
    is_first = np.ones(len(events), bool)
    is_first[1:] = (np.diff(timeline.lists.keys(events.n_items)) != 0) | (
        np.diff(timeline.kinds) != 0
    )
    return timeline.where(is_first)
