"""Matrices, in which each entry that is neither blank nor zero is a row."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neuralcf.errors import DataError
from neuralcf.io.cells import as_text_array, simplified
from neuralcf.io.table import Batch, Table

_NAMES = ["user", "item", "value"]
_NO_ENTRY = r"(?i)^\s*([+-]?0*[.,]?0*|na|n/a|nan|null|none|false)\s*$"


def open_sparse(matrix: Any) -> Table:
    """Row and column numbers are the ids."""
    from scipy.sparse import find

    entries = dict(zip(_NAMES, find(matrix.copy()), strict=True))
    return Table.of_arrays("the matrix", "sparse matrix", entries)


def unpivoted(wide: Table) -> Table:
    """Return the entries of a table that has a row for each user and a column for each item."""
    if not wide.has_rows:
        return wide
    items = pa.array(wide.names[1:])
    if not len(items):
        raise DataError(f"{wide.label} has one column, but a matrix has one more for each item")

    def batches(which: Sequence[int]) -> Iterator[Batch]:
        for users, *cells in wide.batches(range(len(wide.names))):
            values = pa.concat_arrays([as_text_array(simplified(one)) for one in cells])
            is_entry = pc.invert(pc.match_substring_regex(values, _NO_ENTRY)).fill_null(False)
            places = np.flatnonzero(is_entry.to_numpy(zero_copy_only=False))
            columns, rows = np.divmod(places, max(len(users), 1))
            entries = simplified(users).take(rows), items.take(columns), values.take(places)
            yield [entries[n] for n in which]

    sample = [wide.sample[0], wide.names[1:], ["1"]]
    changes: dict[str, Any] = {"names": _NAMES, "sample": sample, "batches": batches}
    return replace(wide, format="matrix", has_header=True, untyped=True, partitions=0, **changes)
