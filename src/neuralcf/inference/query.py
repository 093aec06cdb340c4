"""What is asked of a trained model, by Python, the command or the server."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from neuralcf.arrays import Array, Codes
from neuralcf.checks import one_of, whole, yes_or_no
from neuralcf.data.ids import IdMap
from neuralcf.engines.cpu.threads import spans

_check_k = whole(1)
_check_explain = whole(0, 100)
_check_on_unknown = one_of(["error", "popular"])


@dataclass(frozen=True, kw_only=True)
class Query:
    """Asks for one ranked list for each of its `subjects`."""

    kind: Literal["users", "histories", "items"]
    """Lists for trained users, for cold-start users, or of similar items."""
    subjects: Sequence[Any] | Array
    """User ids; collections of item ids, oldest first; or item ids."""
    k: int = 10
    exclude_seen: bool = True
    barred: Array | None = None
    """Marks the items that no list may have. `barred_items` makes it."""
    explain: int = 0
    """How many reasons to give for each item."""
    context: Mapping[str, Any] | None = None
    on_unknown: str = "error"
    """What a user whom the model does not know gets: an "error", or "popular" items."""
    threads: int = 1
    device: Any = None
    """A GPU, as PyTorch names it; None for the CPU."""

    def __post_init__(self) -> None:
        _check_k("k", self.k)
        yes_or_no("exclude_seen", self.exclude_seen)
        _check_explain("explain", self.explain)
        _check_on_unknown("on_unknown", self.on_unknown)

    def split(self, size: int) -> "Iterator[Query]":
        """Yield the same query for at most `size` subjects at a time."""
        for span in spans(len(self.subjects), size):
            yield replace(self, subjects=self.subjects[span])


def barred_items(item_ids: IdMap, allow: Any, deny: Any) -> Array | None:
    """Mark the items that these lists of ids rule out. Unknown ids are ignored.

    It never reads a file, so the lists may come from a server's clients.
    """
    allowed = None if allow is None else item_ids.encode(allow)
    denied = None if deny is None else item_ids.encode(deny)
    return barred_codes(len(item_ids), allowed, denied)


def barred_codes(n_items: int, allowed: Codes | None, denied: Codes | None) -> Array | None:
    """Mark the items that are denied or not allowed. Returns None if there is no filter."""
    if allowed is None and denied is None:
        return None
    barred = np.full(n_items + 1, allowed is not None)  # The last place takes the code -1.
    if allowed is not None:
        barred[allowed] = False
    if denied is not None:
        barred[denied] = True
    return barred[:-1]
