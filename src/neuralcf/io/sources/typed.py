"""Sources whose columns have types: Parquet, and pandas, Polars and Arrow tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neuralcf.io.cells import as_arrow, as_texts, is_list
from neuralcf.io.table import SAMPLE_ROWS, Batch, Table
from neuralcf.io.vocabulary import candidates, plain

BATCH_ROWS = 1 << 18
_IN_MEMORY = "the table"

Scan = Callable[[list[str], int], Iterable[Any]]
"""Reads the named top-level columns as Arrow batches or tables of about so many rows."""
Path = tuple[str, ...]


def open_arrow(label: str, format: str, schema: Any, scan: Scan) -> Table:
    """Return a table with a column for each field, where a nested one has a dotted name."""
    names, paths, twins = schema.names, [], []
    for position, field in enumerate(schema):
        paths += (own := _paths(field.type, (field.name,)))
        twins += [names[:position].count(field.name)] * len(own)

    def column(batch: Any, n: int) -> Any:
        """Several columns may have one name, and `twins` counts those that come earlier."""
        positions = batch.schema.get_all_field_indices(paths[n][0])
        return _field(batch.column(positions[twins[n]]), paths[n][1:])

    def batches(which: Sequence[int], rows: int = BATCH_ROWS) -> Iterator[Batch]:
        for batch in scan(list(dict.fromkeys(paths[n][0] for n in which)), rows):
            yield [column(batch, n) for n in which]

    sample: list[list[str]] = [[] for _ in paths]
    for batch in batches(range(len(paths)), SAMPLE_ROWS) if paths else ():
        for cells, array in zip(sample, batch, strict=True):
            cells += _sample(array[:SAMPLE_ROWS])
        if len(sample[0]) >= SAMPLE_ROWS:
            break
    return Table(label, format, [".".join(path).strip() for path in paths], sample, batches)


def open_parquet(file: IO[bytes], label: str) -> Table:
    from pyarrow.parquet import ParquetFile

    parquet = ParquetFile(file, pre_buffer=False)

    def scan(columns: list[str], rows: int) -> Iterable[Any]:
        return parquet.iter_batches(rows, columns=columns, use_threads=False)  # type: ignore[no-any-return]

    return open_arrow(label, "Parquet", parquet.schema_arrow, scan)


def open_dataset(dataset: Any) -> Table:
    def scan(columns: list[str], rows: int) -> Iterable[Any]:
        return dataset.to_batches(columns=columns, batch_size=rows)  # type: ignore[no-any-return]

    return open_arrow(_IN_MEMORY, "table", dataset.schema, scan)


def open_lazy_frame(frame: Any) -> Table:
    """Polars works out only the columns that are used."""

    def scan(columns: list[str], rows: int) -> Iterable[Any]:
        if rows == SAMPLE_ROWS:
            return [pa.table(frame.head(rows).collect())]
        return pa.table(frame.select(columns).collect(engine="streaming")).to_batches(rows)  # type: ignore[no-any-return]

    return open_arrow(_IN_MEMORY, "table", pa.table(frame.clear().collect()).schema, scan)


def open_stream(source: Any) -> Table:
    """A stream can be read only once, so the batches of the sample are kept."""
    reader, first = pa.RecordBatchReader.from_stream(source), []
    for batch in reader:
        first.append(batch)
        if sum(map(len, first)) >= SAMPLE_ROWS:
            break

    def scan(columns: list[str], rows: int) -> Iterable[Any]:
        batches = first if rows == SAMPLE_ROWS else chain(first, reader)
        return (one.slice(start, rows) for one in batches for start in range(0, len(one), rows))

    return open_arrow(_IN_MEMORY, "table", reader.schema, scan)


def open_frame(frame: Any, layout: str | None) -> Table:
    """A named index is a column, and so is the index of a matrix that has no column of users."""
    is_named = any(name is not None and name not in frame.columns for name in frame.index.names)
    if is_named or (layout == "matrix" and not _starts_with_users(frame)):
        frame = frame.reset_index(allow_duplicates=True)
    paths, sample = [], []
    for position, name in enumerate(frame.columns):
        head = as_arrow(frame.iloc[:SAMPLE_ROWS, position])
        for path in _paths(head.type, (str(name).strip(),)):
            paths.append((position, path))
            sample.append(_sample(_field(head, path[1:])))

    def batches(which: Sequence[int]) -> Iterator[Batch]:
        for start in range(0, len(frame), BATCH_ROWS):
            rows = frame.iloc[start : start + BATCH_ROWS]
            yield [_field(as_arrow(rows.iloc[:, paths[n][0]]), paths[n][1][1:]) for n in which]

    names = [".".join(path) for _, path in paths]
    has_header = list(frame.columns) != list(range(frame.shape[1]))
    return Table(_IN_MEMORY, "table", names, sample, batches, has_header)


def _starts_with_users(frame: Any) -> bool:
    """Whether a matrix has its users in its first column, as one from `read_csv` does."""
    name = str(frame.columns[0]) if frame.shape[1] else ""
    is_named = candidates("user", [name]) or plain(name) in ("id", "unnamed0")
    return bool(name) and (bool(is_named) or frame.dtypes.iloc[0].kind not in "iufb")


def _sample(array: Any) -> list[str]:
    """Lists are shown by their elements, and there is a cell even if all are empty."""
    try:
        if is_list(array) and len(array):
            return as_texts(array.flatten()[:SAMPLE_ROWS]) or [""]
        return as_texts(array)
    except (pa.ArrowException, OverflowError, ValueError):  # An error only if the column is used.
        return [""] * len(array)


def _paths(kind: Any, prefix: Path) -> list[Path]:
    if pa.types.is_struct(kind) and kind.num_fields:
        return [path for field in kind for path in _paths(field.type, (*prefix, field.name))]
    is_a_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    return _paths(kind.value_type, prefix) if is_a_list else [prefix]


def _field(array: Any, path: Path) -> Any:
    """Return a nested field. Under a list, it is a list for each row."""
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    if not path:
        return array
    if is_list(array):
        offsets = np.append(0, pc.list_value_length(array).fill_null(0).to_numpy().cumsum())
        inner = _field(array.flatten(), path)
        if is_list(inner):
            offsets, inner = inner.offsets.to_numpy()[offsets], inner.values
        return pa.ListArray.from_arrays(offsets.astype(np.int32), inner)
    if not pa.types.is_struct(array.type) or array.type.get_field_index(path[0]) < 0:
        return pa.nulls(len(array))
    return _field(pc.struct_field(array, [path[0]]), path[1:])
