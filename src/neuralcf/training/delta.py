"""An update, as an algorithm sees it: the training data before and after, and what is new."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from neuralcf.arrays import CSR, Array, Codes, Floats, bincount, popularity
from neuralcf.data.features import Features
from neuralcf.data.ids import IdMap
from neuralcf.data.interactions import Interactions
from neuralcf.data.kept import Kept
from neuralcf.data.merging import insertion, merged_timeline, pair_places, with_rows
from neuralcf.data.training_data import TrainingData
from neuralcf.event_types import Role, Roles
from neuralcf.training.feature_tables import (
    Tables,
    as_private_as,
    bare,
    refuse_unknown_sides,
    with_table,
    with_table_names,
)
from neuralcf.training.new_rows import NewRows


@dataclass(frozen=True)
class Delta:
    """An update: the training data before and after it, and which of the rows are new."""

    before: TrainingData
    after: TrainingData
    make_events: Callable[[], Interactions]
    fresh: Array
    """The places in `after.seen` of the pairs that have a new row."""
    rows: int
    """How many rows are new. Copies of old rows do not count."""
    total: int
    """How many rows there are, old and new."""
    ranks: Array
    """The distinct times of the whole log, as `events` has them. The last are `after.clock`."""
    kept: Kept | None = None
    """Set if the change is no update but the removal of some users and items."""

    @classmethod
    def of(
        cls, data: TrainingData, new: Interactions, tables: Tables, weighed: bool = False
    ) -> "Delta":
        """Merge new rows into `data`. Ids in the tables of features join too, rows or not."""
        refuse_unknown_sides(data.features, [*tables, "context"] if new.context else [*tables])
        user_ids, user_codes = data.user_ids.extended(new.user_ids)
        item_ids, item_codes = data.item_ids.extended(new.item_ids)
        if "user" in tables:
            user_ids = user_ids.extended(tables["user"].ids)[0]
        if "item" in tables:
            item_ids = item_ids.extended(tables["item"].ids)[0]
        codes = user_codes[new.users], item_codes[new.items]
        rows = NewRows.among(new, *codes, data, len(user_ids), weighed)
        names = _names(data, new, item_codes, len(item_ids))
        after = replace(
            _merged(data, rows, len(item_ids)),
            user_ids=user_ids,
            item_ids=item_ids,
            item_names=with_table_names(names, item_ids, tables.get("item")),
            reading=as_private_as(data.reading, tables, new.reading),
            features=_features(data, {"user": user_ids, "item": item_ids}, tables),
            newest_times=_newest_times(data, new, user_codes, len(user_ids)),
        )
        return cls(
            before=data,
            after=after,
            make_events=partial(_all_rows, data, after, rows, new),
            fresh=np.unique(pair_places(after.seen, rows.users, rows.items)),
            rows=len(rows.users),
            total=len(rows.old.moments) + len(rows.users),
            ranks=np.arange(rows.n_moments if data.times else 0, dtype=np.int32),
        )

    @cached_property
    def events(self) -> Interactions:
        """The old rows and the new. Their times are only ranks; `timed_events` has the real ones.

        This sorts the whole log, which `after` and `distinct_pairs` do not.
        """
        return self.make_events()

    def timed_events(self) -> Interactions:
        """Return `events` with real times for ranks. Rows that had none get the earliest."""
        clock = self.after.clock
        if self.events.times is None or not len(clock):
            return self.events
        places = np.searchsorted(self.ranks, self.events.times) - (len(self.ranks) - len(clock))
        return replace(self.events, times=clock[np.maximum(places, 0)])

    @cached_property
    def distinct_pairs(self) -> Interactions:
        """A row for each pair, for a model that has no use for times, repeats or types.

        With context it is `events`, since a pair then counts once in each context.
        """
        after = self.after
        if "context" in after.features:
            return self.events
        return _log_of(after, after.seen.rows, after.seen.indices, weights=after.confidences)

    @cached_property
    def fresh_users(self) -> Codes:
        """The user of each of `fresh`."""
        return (np.searchsorted(self.after.seen.indptr, self.fresh, "right") - 1).astype(np.int32)

    @cached_property
    def bare(self) -> "Delta":
        """The same update without features, for a model that takes none."""
        before, after = self.before.without_features, self.after.without_features
        return replace(self, before=before, after=after, make_events=lambda: bare(self.events))

    def learned(self, roles: Roles, timed: bool) -> "Delta":
        """Return the same update for a model that learns from only the rows with these roles."""
        if self.after.event_types is None:
            return self
        before, after = (data.learned(roles, timed) for data in (self.before, self.after))
        fresh = pair_places(after.seen, self.fresh_users, self.after.seen.indices[self.fresh])
        fresh = fresh[fresh >= 0]
        rows = math.ceil(self.rows * len(fresh) / max(1, len(self.fresh)))
        total = int(np.count_nonzero(self.after.timeline.marks(roles)))
        return replace(
            self,
            before=before,
            after=after,
            make_events=lambda: self.events.learned(roles),
            fresh=fresh,
            rows=rows,
            total=max(total, rows, 1),
        )

    @property
    def share(self) -> float:
        """The new rows as a fraction of all rows."""
        return self.rows / self.total

    def counts(self, given: int) -> dict[str, int]:
        """Return how many rows, users and items are new, and how many `given` rows were not."""
        return {
            "rows": self.rows,
            "skipped": given - self.rows,
            "users": self.after.user_ids.n_listed - self.before.user_ids.n_listed,
            "items": self.after.n_items - self.before.n_items,
        }


def _merged(data: TrainingData, rows: NewRows, n_items: int) -> TrainingData:
    """Return `data` with the new rows in its pairs and its histories. Its ids are the old ones."""
    old = with_rows(data.seen, rows.old.lists.size)
    where = insertion(old.indptr, rows.users, [old.indices], [rows.items], distinct=True)
    seen = CSR(where.indptr, where.merged(old.indices, rows.items))
    confidences: Floats | None = None
    if rows.old_weights is not None and rows.weights is not None:
        confidences = np.array(where.merged(rows.old_weights, rows.weights))
        np.maximum.at(confidences, pair_places(seen, rows.users, rows.items), rows.weights)

    timeline = None
    if data.times or rows.kinds is not None:
        columns = rows.users, rows.items, rows.moments, rows.kinds
        timeline = merged_timeline(rows.old, *columns, distinct=not data.times)
    if timeline and timeline.kinds is not None:
        counts = popularity(timeline.distinct(timeline.marks([Role.TARGET])), n_items)
    else:
        counts = bincount(rows.items[where.order], n_items).astype(np.float32)
        counts[: data.n_items] += data.popularity
    return replace(
        data,
        seen=seen,
        popularity=counts,
        confidences=confidences,
        times=timeline if data.times else None,
        typed_pairs=None if data.times else timeline,
        clock=rows.clock,
    )


def _all_rows(
    before: TrainingData, after: TrainingData, rows: NewRows, new: Interactions
) -> Interactions:
    """Return the old rows and the new as one log. `new` is the update as it was given."""
    old = rows.old
    users = old.lists.rows
    columns: dict[str, Array] = {}
    if before.times:
        columns["times"] = np.append(old.moments, rows.moments)
    if old.kinds is not None and rows.kinds is not None:
        columns["kinds"] = np.append(old.kinds, rows.kinds)
    if rows.old_weights is not None and rows.weights is not None:
        weights = rows.old_weights
        if before.times or before.typed_pairs:
            weights = weights[before.seen.find(users, old.lists.indices, before.n_items)]
        columns["weights"] = np.append(weights, rows.weights)
    features = dict(after.features)
    if own := features.get("context"):
        features["context"] = Features(own.specs, own.encode(new.context, new.n_occasions))
        # The old rows' contexts are not kept.
        columns["occasions"] = np.full(len(users) + len(rows.users), -1, np.int32)
        if new.occasions is not None:
            columns["occasions"][len(users) :] = new.occasions[rows.is_new]
    events = _log_of(
        after, np.append(users, rows.users), np.append(old.lists.indices, rows.items), **columns
    )
    return replace(
        events,
        features=features,
        event_types=old.event_types,
        is_from_ordered=before.times is not None,
    ).sorted()


def _log_of(data: TrainingData, users: Codes, items: Codes, **columns: Any) -> Interactions:
    """Return some rows with the ids, names and features of `data`."""
    return Interactions(
        users=users,
        items=items,
        user_ids=data.user_ids,
        item_ids=data.item_ids,
        item_names=data.item_names,
        reading=data.reading,
        features=data.features,
        **columns,
    )


def _features(data: TrainingData, ids: dict[str, IdMap], tables: Tables) -> dict[str, Features]:
    """Return the model's features, with a row for each of `ids` and the tables' rows put in."""
    return {
        side: with_table(own, ids[side], tables.get(side)) if side in ids else own
        for side, own in data.features.items()
    }


def _newest_times(
    data: TrainingData, new: Interactions, codes: Codes, n_users: int
) -> Array | None:
    """Return each user's newest time over the old and the new rows, or None without times."""
    theirs = new.newest_times()
    if data.newest_times is None and theirs is None:
        return None
    newest = np.full(n_users, np.nan)
    if data.newest_times is not None:
        newest[: data.n_users] = data.newest_times
    if theirs is not None:
        newest[codes] = np.fmax(newest[codes], theirs)
    return newest


def _names(data: TrainingData, new: Interactions, codes: Codes, n_items: int) -> Array | None:
    """Return a name for each item, or None if there are none. An old name is kept."""
    if data.item_names is None and new.item_names is None:
        return None
    names = np.full(n_items, "", object)
    if new.item_names is not None:
        names[codes] = new.item_names
    if data.item_names is not None:
        named = np.flatnonzero(data.item_names != "")
        names[named] = data.item_names[named]
    return names
