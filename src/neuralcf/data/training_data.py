"""What fitting leaves behind, and its way into and out of a file."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from neuralcf.access import Access
from neuralcf.arrays import CSR, Array, Floats, Weights, popularity
from neuralcf.data.features import Features
from neuralcf.data.ids import IdMap
from neuralcf.data.interactions import Interactions
from neuralcf.data.labels import Labels
from neuralcf.data.provenance import Reading
from neuralcf.persistence import layout
from neuralcf.timeline import Histories, Timeline
from neuralcf.training.run import Record


@dataclass(frozen=True)
class FitResult:
    weights: Weights
    history: list[Record] = field(default_factory=list)
    chosen: dict[str, Any] = field(default_factory=dict)
    """What the fit decided for itself, as plain JSON values."""


@dataclass(frozen=True)
class TrainingData:
    """The users and items of the training rows, and who has seen what."""

    user_ids: IdMap
    item_ids: IdMap
    seen: CSR
    item_names: Array | None
    reading: Reading
    times: Timeline | None
    """Kept only for models that use the order of a log that has one."""
    clock: Array
    """The times of the timeline's last moments: of all, unless an older file did not keep them."""
    confidences: Floats | None
    """The weight of each pair in `seen`, if the rows had weights and the model uses them."""
    features: dict[str, Features]
    """As in `Interactions`, but without the rows of the occasions."""
    newest_times: Array | None = None
    """The time of each user's newest row, in seconds; NaN where it is not known."""

    @classmethod
    def of(
        cls, events: Interactions, *, timed: bool = False, weighed: bool = False
    ) -> "TrainingData":
        times = events.timeline if timed and events.has_order else None
        clock = events.clock if times else np.empty(0, np.int64)
        confidences = events.seen_weights if weighed and events.weights is not None else None
        ids = events.user_ids, events.item_ids
        features = {
            side: own.take(slice(0)) if side == "context" else own
            for side, own in events.features.items()
        }
        names, reading = events.item_names, events.reading
        newest = events.newest_times()
        return cls(*ids, events.seen, names, reading, times, clock, confidences, features, newest)

    @cached_property
    def histories(self) -> Histories:
        return Histories(self.seen, self.times or Timeline.without_order(self.seen))

    @cached_property
    def popularity(self) -> Floats:
        return popularity(self.seen, self.n_items)

    @cached_property
    def by_popularity(self) -> Array:
        return np.argsort(-self.popularity, kind="stable")

    @property
    def n_users(self) -> int:
        return len(self.user_ids)

    @property
    def n_items(self) -> int:
        return len(self.item_ids)

    def packed(self) -> Weights:
        arrays = layout.pack_csr("seen", self.seen) | {"popularity": self.popularity}
        arrays |= layout.pack_ids("user_ids", self.user_ids)
        arrays |= layout.pack_ids("item_ids", self.item_ids)
        if self.item_names is not None:
            arrays |= layout.pack_labels("item_names", Labels.of(self.item_names))
        if self.times:
            arrays |= layout.pack_csr("timeline", self.times.lists)
            arrays["timeline_moments"] = self.times.moments
            is_dated = self.clock.dtype.kind == "M"
            arrays |= {"dates": self.clock.view(np.int64)} if is_dated else {"clock": self.clock}
        if self.confidences is not None:
            arrays["confidences"] = self.confidences
        if self.newest_times is not None:
            arrays["newest_times"] = self.newest_times
        for side, own in self.features.items():
            arrays |= layout.pack_features(side, own)
        return arrays

    @classmethod
    def unpacked(cls, arrays: Weights, document: dict[str, Any], access: Access) -> "TrainingData":
        users, items = (layout.require_ids(f"{s}_ids", arrays) for s in ("user", "item"))
        has_names = "item_names" in arrays
        names = layout.require_labels("item_names", arrays).all() if has_names else None
        layout.require(len(users) and len(items), "the ids")
        layout.require(names is None or len(names) == len(items), "item_names")
        seen = layout.require_csr("seen", arrays, len(users), len(items))
        layout.require_rising("seen", seen)
        times, clock = None, arrays.get("clock", np.empty(0, np.int64))
        clock = arrays["dates"].view("datetime64[ns]") if "dates" in arrays else clock
        if "timeline_moments" in arrays:
            lists = layout.require_csr("timeline", arrays, len(users), len(items))
            times = Timeline(lists, arrays["timeline_moments"])
            fits = times.moments.dtype == np.int32 and times.moments.shape == lists.indices.shape
            layout.require(fits, "timeline_moments")
            layout.require(times.moments.min() >= 0, "timeline_moments")
            fits = clock.ndim == 1 and len(clock) <= times.moments.max() + 1
            layout.require(fits and (clock[1:] > clock[:-1]).all(), "the clock")
        if (confidences := arrays.get("confidences")) is not None:
            layout.require_floats(arrays, [("confidences", seen.indices.shape)])
        rows = {"user": len(users), "item": len(items), "context": 0}
        features = {
            side: layout.require_features(side, arrays, specs, rows[side])
            for side, specs in dict(document.get("features", {})).items()
        }
        if (newest := arrays.get("newest_times")) is not None:
            layout.require(newest.dtype == float and newest.shape == (len(users),), "newest_times")
        reading = Reading.from_json(document["reading"], access)
        known = cls(users, items, seen, names, reading, times, clock, confidences, features, newest)
        if "popularity" in arrays:  # Counting it anew would be most of a command's time.
            layout.require_floats(arrays, [("popularity", (len(items),))])
            vars(known)["popularity"] = arrays["popularity"]
        return known
