"""A log divided among a group of processes, each of which keeps all rows of some users."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from neuralcf.arrays import Array, Codes
from neuralcf.data.clock import on_one_clock
from neuralcf.data.ids import IdMap
from neuralcf.data.interactions import Interactions
from neuralcf.engines.process_group import ProcessGroup
from neuralcf.errors import DataError, SettingError


def shard_of(part: Interactions, group: ProcessGroup) -> Interactions:
    """Return the rows of this process's users, under codes that the whole group agrees on.

    Each member gives any part of the log. If all give the same rows, no row has to travel.
    """
    if group.size == 1:
        return part
    if part.context:
        raise SettingError("training in several processes takes no context columns")
    if part.times is not None:  # One process's file may count seconds, and another's milliseconds.
        examples = [one for one in group.all_gather(part.times[:1000]) if one is not None]
        part = replace(part, times=on_one_clock(part.times, *examples)[0])
    kinds = [None if one is None else one.dtype.kind == "M" for one in (part.times, part.weights)]
    if any(other != kinds for other in group.all_gather(kinds)):
        raise DataError("the processes' files differ in their columns of times or weights")
    maps = group.all_gather((part.user_ids, part.item_ids, part.item_names))
    user_ids, item_ids = _united([one[0] for one in maps]), _united([one[1] for one in maps])
    names = None
    for _, ids, theirs in maps:
        if theirs is not None:
            names = np.full(len(item_ids), "", object) if names is None else names
            names[item_ids.encode(ids.values[theirs != ""])] = theirs[theirs != ""]
    users: Codes = user_ids.encode(part.user_ids.values)[part.users]
    items: Codes = item_ids.encode(part.item_ids.values)[part.items]
    part = replace(
        part, users=users, items=items, user_ids=user_ids, item_ids=item_ids, item_names=names
    )
    part = replace(part, sessions=None)  # No model that trains in a group uses them.
    owners, is_whole = users % group.size, len(set(group.all_gather(part.digest()))) == 1
    if is_whole:
        return part.masked(owners == group.rank).sorted()
    received = [group.gather(n, _columns(part.masked(owners == n))) for n in range(group.size)]
    return _joined(part, received[group.rank])


def gather_to_first(share: Interactions, group: ProcessGroup) -> Interactions:
    """Return all distinct pairs to the first process, which saves the model; to others, theirs."""
    if group.size == 1:
        return share
    weights = None if share.weights is None else share.seen_weights
    pieces = group.gather(0, [share.seen.rows, share.seen.indices, None, weights])
    return _joined(share, pieces) if pieces else share


def _united(maps: list[IdMap]) -> IdMap:
    ids = reduce(lambda one, other: one.extended(other)[0], maps)
    texts = np.array(list(map(str, ids.values)), object) if ids.is_mixed else ids.values
    return IdMap.numbering(texts)[0]


def _columns(rows: Interactions) -> list[Array | None]:
    return [rows.users, rows.items, rows.times, rows.weights]


def _joined(like: Interactions, pieces: list[list[Array | None]]) -> Interactions:
    columns: Iterator[Any] = (
        None if one[0] is None else np.concatenate(one) for one in zip(*pieces, strict=True)
    )
    users, items, times, weights = columns
    return replace(like, users=users, items=items, times=times, weights=weights).sorted()
