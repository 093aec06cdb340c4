"""Array types that every layer shares."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float32]
Codes: TypeAlias = NDArray[np.int32]
Offsets: TypeAlias = NDArray[np.int64]
Weights: TypeAlias = dict[str, Array]

_CODES_A_PIECE = 1 << 20


class Lists(NamedTuple):
    """Lists of codes laid end to end: list `n` is `codes[starts[n]:starts[n + 1]]`."""

    starts: Offsets
    codes: Codes

    @classmethod
    def of_lengths(cls, lengths: Array, codes: Array) -> "Lists":
        starts = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=starts[1:])
        return cls(starts, np.ascontiguousarray(codes, np.int32))

    @classmethod
    def grouped(cls, owners: Array, codes: Array, size: int) -> "Lists":
        """Make `size` lists from pairs that are sorted by owner."""
        starts = np.searchsorted(owners, np.arange(size + 1, dtype=owners.dtype))
        return cls(starts, np.ascontiguousarray(codes, np.int32))

    @classmethod
    def of_rows(cls, table: Array) -> "Lists":
        starts = np.arange(len(table) + 1, dtype=np.int64) * table.shape[1]
        return cls(starts, np.ascontiguousarray(table.ravel(), np.int32))

    @classmethod
    def each_itself(cls, size: int) -> "Lists":
        return cls.of_rows(np.arange(size)[:, None])

    @classmethod
    def joined(cls, parts: "list[Lists]") -> "Lists":
        lengths = np.concatenate([part.lengths for part in parts])
        return cls.of_lengths(lengths, np.concatenate([part.codes for part in parts]))

    @classmethod
    def of_keys(cls, keys: Array, size: int, limit: int) -> "Lists":
        """The reverse of `keys`: sorted lists without repeats, from keys in any order."""
        keys = np.sort(keys)
        is_new = np.ones(len(keys), bool)
        is_new[1:] = keys[1:] != keys[:-1]
        keys = keys[is_new]
        starts = keys.searchsorted(np.arange(size + 1, dtype=np.int64) * limit)
        return cls(starts, (keys % limit).astype(np.int32))

    def keys(self, limit: int) -> Offsets:
        """One number for each (list, code), where every code is below `limit`."""
        keys = np.repeat(np.arange(self.size, dtype=np.int64) * limit, self.lengths)
        keys += self.codes
        return keys

    def has(self, owners: Array, codes: Array, limit: int) -> Array:
        """Whether each code is in the list of its owner. The lists must be sorted."""
        return np.asarray(self.find(owners, codes, limit) >= 0)

    def find(self, owners: Array, codes: Array, limit: int) -> Offsets:
        """Where each code lies in its owner's sorted list, as a place in `codes`; else -1."""
        asked, numbers = np.unique(owners, return_inverse=True)
        keys = (lists := self.take(asked)).keys(limit)
        wanted = numbers.astype(np.int64) * limit + codes
        if not len(keys):
            return np.full(wanted.shape, -1)
        places = np.searchsorted(keys, wanted) % len(keys)
        shifts = (self.starts[asked] - lists.starts[:-1])[numbers]
        return np.where(keys[places] == wanted, places + shifts, -1)

    def union(self, other: "Lists", limit: int) -> "Lists":
        return Lists.of_keys(
            np.concatenate([self.keys(limit), other.keys(limit)]), self.size, limit
        )

    @property
    def size(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> Offsets:
        return self.starts[1:] - self.starts[:-1]

    @property
    def owners(self) -> Codes:
        """The number of the list that each code is in."""
        return np.repeat(np.arange(self.size, dtype=np.int32), self.lengths)

    def locate(self, which: Array) -> "tuple[Lists, Offsets | slice]":
        """The chosen lists, and where their codes lie in `codes`."""
        if len(which) == 1:  # One user's answer would spend much of its time below.
            first, end = self.starts[which[0] : which[0] + 2].tolist()
            return Lists(np.array([0, end - first]), self.codes[first:end]), slice(first, end)
        firsts = self.starts[which]
        lengths = self.starts[which + 1] - firsts
        places = np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths)
        places += np.arange(len(places))
        return Lists.of_lengths(lengths, self.codes[places]), places

    def take(self, which: Array) -> "Lists":
        return self.locate(which)[0]

    def where(self, keep: Array) -> "Lists":
        """The same lists with only the codes that `keep` marks."""
        kept = np.flatnonzero(keep)
        return Lists(np.searchsorted(kept, self.starts), self.codes[kept])


def popularity(seen: Lists, n_items: int) -> Floats:
    """How many users have each item."""
    return tally(seen.codes, n_items).astype(np.float32)


def tally(codes: Array, size: int, weights: Array | None = None) -> Array:
    """`np.bincount` in pieces, since it makes a 64-bit copy of all that it is given."""
    counts, step = np.zeros(size, np.int64 if weights is None else float), max(size, _CODES_A_PIECE)
    for piece in (slice(first, first + step) for first in range(0, len(codes), step)):
        counts += np.bincount(codes[piece], None if weights is None else weights[piece], size)
    return counts


def is_compact(values: Array) -> bool:
    """Whether these are integers so close together that they need no sorting and no hashing."""
    return values.dtype.kind == "i" and int(values.max()) - int(values.min()) < len(values)


def ranked(values: Array) -> tuple[Array, Codes]:
    """The distinct values, rising, and each value's place among them."""
    if is_compact(values):
        offsets = values.astype(np.int64)
        offsets -= values.min()
        used = np.zeros(offsets.max() + 1, bool)
        used[offsets] = True
        return np.flatnonzero(used) + values.min(), (np.cumsum(used, dtype=np.int32) - 1)[offsets]
    distinct, places = np.unique(values, return_inverse=True)
    return distinct, places.astype(np.int32)
