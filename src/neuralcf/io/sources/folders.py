"""A folder or a pattern of files as one table, as Spark and Hive write them."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from neuralcf.access import Access
from neuralcf.errors import DataError
from neuralcf.io.cells import plain_integers
from neuralcf.io.sources.files import open_file, opened, reading_errors
from neuralcf.io.table import Batch, Request, Table
from neuralcf.io.vocabulary import candidates, plain
from neuralcf.locations import Location, is_remote, label_of, local_path, object_store

_WILDCARD = re.compile(r"[*?\[]")
_BLANK_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Their folders also hold files whose rows were deleted or rewritten.
_TABLE_FORMATS = re.compile(r"_delta_log|\.hoodie|.*\.metadata\.json")


def files_in(location: Location) -> dict[str, dict[str, str]] | None:
    """Return the files of a folder or a pattern with their partition values; None for one file."""
    from pyarrow.fs import LocalFileSystem

    text = os.fspath(location)
    with reading_errors(label_of(location)):
        if not is_remote(location):
            path = local_path(location).absolute()
            if not path.is_dir() and (path.exists() or not _WILDCARD.search(text)):
                return None
            return _once_each(_find(LocalFileSystem(), path.as_posix(), text, "", ""))
        address, mark, parameters = text.partition("?")
        with object_store(text) as (store, remote_path):
            if store.get_file_info(remote_path).is_file:
                return None
            prefix = unquote(address).rstrip("/").removesuffix(remote_path)
            return _find(store, remote_path, label_of(text), prefix, mark + parameters)


def _find(store: Any, path: str, label: str, prefix: str, suffix: str) -> dict[str, dict[str, str]]:
    from pyarrow.fs import FileSelector, FileType

    def walk(folder: str, patterns: list[str]) -> Iterator[str]:
        """Past the last pattern everything matches, and ** matches any number of folders."""
        if patterns[:1] == ["**"]:
            yield from walk(folder, patterns[1:])
        for entry in store.get_file_info(FileSelector(folder or "/")):
            name = entry.base_name
            if _TABLE_FORMATS.fullmatch(name):
                raise DataError(
                    f"{label} is a Delta, Hudi or Iceberg table, whose files include deleted rows: "
                    "open it with that format's own library, and pass the Arrow table"
                )
            is_marker = (name.startswith(("_", ".")) and "=" not in name) or name.endswith("$")
            if is_marker or (patterns and not fnmatchcase(name, patterns[0])):
                continue
            rest = patterns if patterns[:1] == ["**"] else patterns[1:]
            if entry.type == FileType.Directory:
                yield from walk(entry.path, rest)
            elif entry.is_file and not rest:
                yield entry.path

    parts = path.rstrip("/").split("/")
    fixed = len(parts)
    while fixed > 1 and store.get_file_info("/".join(parts[:fixed])).type != FileType.Directory:
        fixed -= 1
    root, patterns = "/".join(parts[:fixed]), parts[fixed:]
    is_pattern = bool(patterns and _WILDCARD.search(patterns[0]))
    paths = set(walk(root, patterns)) if is_pattern or not patterns else set()
    if patterns and not paths:
        raise DataError(f"cannot read {label}: No such file, and none that matches it")
    # The folder that was named may be a partition itself, as in events/date=2024-01-31.
    while fixed and "=" in parts[fixed - 1]:
        fixed -= 1
    return {
        prefix + _escaped(one, prefix) + suffix: _partition_values(one.split("/")[fixed:-1])
        for one in sorted(paths, key=_naturally)
    }


def _once_each(files: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
    """Drop further ways to one file, such as through a link `latest` to a day's folder."""
    chosen: dict[str, str] = {}
    for path in files:
        real = os.path.realpath(path)
        if real not in chosen or len(files[path]) > len(files[chosen[real]]):
            chosen[real] = path
    kept = set(chosen.values())
    return {path: values for path, values in files.items() if path in kept}


def _escaped(path: str, url_prefix: str) -> str:
    return quote(path, "/=") if url_prefix else path


def _naturally(path: str) -> list[str | int]:
    """Part 2 comes before part 10, which matters where the order of the rows is the clock."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split("([0-9]+)", path))]


def _partition_values(folders: list[str]) -> dict[str, str]:
    pairs = (map(unquote, name.split("=", 1)) for name in folders if "=" in name)
    return {key: "" if value == _BLANK_PARTITION else value for key, value in pairs}


@contextmanager
def open_folder(
    location: Location, files: dict[str, dict[str, str]], request: Request
) -> Iterator[Table]:
    """Yield the files' rows under the columns of the first, and those that their folders name."""
    paths = iter(files)
    for first_path in paths:
        with opened(first_path) as file:
            first = open_file(file, request)
            if first.has_rows:
                yield _joined(location, first, [first_path, *paths], files, request)
                return
    yield Table(label_of(location), "folder")


def _joined(
    location: Location,
    first: Table,
    paths: list[str],
    partitions: dict[str, dict[str, str]],
    request: Request,
) -> Table:
    own = set(map(plain, first.names))
    keys = [key for key in partitions[paths[0]] if plain(key) not in own]
    if not first.has_header:  # Then no part has one, however its first row looks.
        request = replace(request, options=replace(request.options, header=False))

    def batches_of(part: Table, path: str, which: Sequence[int]) -> Iterator[Batch]:
        top = [cells[0] for cells in part.sample]
        if (
            not part.has_header
            and part is not first
            and all(candidates(r, top) for r in ("user", "item"))
        ):
            raise DataError(
                f"{part.label} has a header, but {first.label} has none: list the files"
            )
        inside = [n for n in which if n < len(first.names)]
        places = [_place_in(part, first, n) for n in inside]
        for batch in part.batches(places or [0]):
            columns = dict(zip(inside, batch, strict=False))
            for n, key in enumerate(keys, len(first.names)):
                value = plain_integers(pa.array([partitions[path].get(key) or None]))[0]
                columns[n] = pa.repeat(value, len(batch[0]))
            yield [columns[n] for n in which]

    def batches(which: Sequence[int]) -> Iterator[Batch]:
        yield from batches_of(first, paths[0], which)
        for path in paths[1:]:
            with opened(path) as file:
                part = open_file(file, request)
                yield from batches_of(part, path, which) if part.has_rows else ()
            table.access &= part.access
            table.left_out += part.left_out
            encodings.append(part.encoding())

    def encoding() -> str | None:
        return next((one for one in encodings if one not in (None, "utf-8")), first.encoding())

    encodings: list[str | None] = []
    sample = first.sample + [[partitions[paths[0]][key]] for key in keys]
    table = replace(first, label=label_of(location), names=first.names + keys, sample=sample)
    table.batches, table.encoding, table.partitions = batches, encoding, len(keys)
    if not is_remote(location) and (folder := Path(location).expanduser()).is_dir():
        table.access &= Access.of(folder)
    return table


def _place_in(part: Table, first: Table, position: int) -> int:
    """Return where a part has the column that the first part has at this position."""
    name, names = first.names[position], list(map(plain, part.names))
    if part.names == first.names:
        return position
    if first.has_header and names.count(plain(name)) == 1:
        return names.index(plain(name))
    raise DataError(
        f"{part.label} lacks the column {name!r} of {first.label}: the files of a folder or a "
        "pattern need the same columns, so narrow the pattern, or list the files"
    )
