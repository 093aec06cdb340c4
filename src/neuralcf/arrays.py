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


class CSR(NamedTuple):
    """Compressed sparse rows, as in SciPy: row `n` is `indices[indptr[n]:indptr[n + 1]]`."""

    indptr: Offsets
    indices: Codes

    @classmethod
    def of_lengths(cls, lengths: Array, indices: Array) -> "CSR":
        indptr = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=indptr[1:])
        return cls(indptr, np.ascontiguousarray(indices, np.int32))

    @classmethod
    def grouped(cls, rows: Array, indices: Array, size: int) -> "CSR":
        """Make `size` lists from pairs that are sorted by owner."""
        indptr = np.searchsorted(rows, np.arange(size + 1, dtype=rows.dtype))
        return cls(indptr, np.ascontiguousarray(indices, np.int32))

    @classmethod
    def of_rows(cls, table: Array) -> "CSR":
        indptr = np.arange(len(table) + 1, dtype=np.int64) * table.shape[1]
        return cls(indptr, np.ascontiguousarray(table.ravel(), np.int32))

    @classmethod
    def each_itself(cls, size: int) -> "CSR":
        return cls.of_rows(np.arange(size)[:, None])

    @classmethod
    def joined(cls, parts: "list[CSR]") -> "CSR":
        lengths = np.concatenate([part.lengths for part in parts])
        return cls.of_lengths(lengths, np.concatenate([part.indices for part in parts]))

    @classmethod
    def of_keys(cls, keys: Array, size: int, limit: int) -> "CSR":
        """The reverse of `keys`: sorted lists without repeats, from keys in any order."""
        keys = np.sort(keys)
        is_new = np.ones(len(keys), bool)
        is_new[1:] = keys[1:] != keys[:-1]
        keys = keys[is_new]
        indptr = keys.searchsorted(np.arange(size + 1, dtype=np.int64) * limit)
        return cls(indptr, (keys % limit).astype(np.int32))

    def keys(self, limit: int) -> Offsets:
        """One number for each (list, code), where every code is below `limit`."""
        keys = np.repeat(np.arange(self.size, dtype=np.int64) * limit, self.lengths)
        keys += self.indices
        return keys

    def has(self, rows: Array, indices: Array, limit: int) -> Array:
        """Whether each code is in the list of its owner. The lists must be sorted."""
        return np.asarray(self.find(rows, indices, limit) >= 0)

    def find(self, rows: Array, indices: Array, limit: int) -> Offsets:
        """Where each code lies in its owner's sorted list, as a place in `indices`; else -1."""
        asked, numbers = np.unique(rows, return_inverse=True)
        keys = (lists := self.take(asked)).keys(limit)
        wanted = numbers.astype(np.int64) * limit + indices
        if not len(keys):
            return np.full(wanted.shape, -1)
        places = np.searchsorted(keys, wanted) % len(keys)
        shifts = (self.indptr[asked] - lists.indptr[:-1])[numbers]
        return np.where(keys[places] == wanted, places + shifts, -1)

    def union(self, other: "CSR", limit: int) -> "CSR":
        return CSR.of_keys(np.concatenate([self.keys(limit), other.keys(limit)]), self.size, limit)

    @property
    def size(self) -> int:
        return len(self.indptr) - 1

    @property
    def lengths(self) -> Offsets:
        return self.indptr[1:] - self.indptr[:-1]

    @property
    def rows(self) -> Codes:
        """The number of the list that each code is in."""
        return np.repeat(np.arange(self.size, dtype=np.int32), self.lengths)

    def locate(self, which: Array) -> "tuple[CSR, Offsets | slice]":
        """The chosen lists, and where their codes lie in `indices`."""
        if len(which) == 1:  # One user's answer would spend much of its time below.
            first, end = self.indptr[which[0] : which[0] + 2].tolist()
            return CSR(np.array([0, end - first]), self.indices[first:end]), slice(first, end)
        firsts = self.indptr[which]
        lengths = self.indptr[which + 1] - firsts
        places = np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths)
        places += np.arange(len(places))
        return CSR.of_lengths(lengths, self.indices[places]), places

    def take(self, which: Array) -> "CSR":
        return self.locate(which)[0]

    def where(self, keep: Array) -> "CSR":
        """The same lists with only the codes that `keep` marks."""
        kept = np.flatnonzero(keep)
        return CSR(np.searchsorted(kept, self.indptr), self.indices[kept])


def popularity(seen: CSR, n_items: int) -> Floats:
    """How many users have each item."""
    return bincount(seen.indices, n_items).astype(np.float32)


def bincount(codes: Array, size: int, weights: Array | None = None) -> Array:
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
