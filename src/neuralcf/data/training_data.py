"""What a trained model keeps of its log."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neuralcf.arrays import CSR, Array, Floats
from neuralcf.data.features import Features
from neuralcf.data.ids import IdMap
from neuralcf.data.interactions import Interactions
from neuralcf.data.provenance import Reading
from neuralcf.timeline import Histories, Timeline


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """The users and items of the training rows, and who has seen what."""

    user_ids: IdMap
    item_ids: IdMap
    seen: CSR
    popularity: Floats
    """How many users have each item."""
    item_names: Array | None
    reading: Reading
    times: Timeline | None
    """Kept only for models that use the order of a log that has one."""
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
        times = events.timeline if timed and events.has_order else None
        return cls(
            user_ids=events.user_ids,
            item_ids=events.item_ids,
            seen=events.seen,
            popularity=events.popularity,
            item_names=events.item_names,
            reading=events.reading,
            times=times,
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
        return Histories(self.seen, self.times or Timeline.without_order(self.seen))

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
