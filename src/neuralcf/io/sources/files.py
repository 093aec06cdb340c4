"""Opening one file, packed or not. Its kind is told from its content."""

import bz2
import gzip
import lzma
import os
import re
import shutil
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import pyarrow as pa

from neuralcf.access import PUBLIC, Access
from neuralcf.errors import DataError
from neuralcf.io.sources.delimited import open_delimited
from neuralcf.io.sources.dialect import find_dialect
from neuralcf.io.sources.json_records import STARTS_JSON, open_json
from neuralcf.io.sources.negatives import PAIR, Negatives, parse_negatives
from neuralcf.io.sources.ragged import holds_lists, open_ragged
from neuralcf.io.sources.text import LONGEST_ROW, Text
from neuralcf.io.sources.typed import open_parquet
from neuralcf.io.sources.workbook import sheet_as_csv
from neuralcf.io.table import SAMPLE_ROWS, Request, Table
from neuralcf.locations import Location, is_remote, label_of, open_binary, reason_for

_ZIP = b"PK\x03\x04"
PARQUET, WORKBOOKS = b"PAR1\x15", (_ZIP, b"\xd0\xcf\x11\xe0")
_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGED = EOFError, NotImplementedError, zlib.error, lzma.LZMAError, zipfile.BadZipFile


@dataclass(frozen=True)
class OpenFile:
    """A file's unpacked bytes, which can be read again and again."""

    file: IO[bytes]
    label: str
    access: Access

    def start(self, size: int = 64) -> bytes:
        """Return the first bytes, and leave the file at its start."""
        self.file.seek(0)
        start = self.file.read(size)
        self.file.seek(0)
        return start


@contextmanager
def reading_errors(label: str) -> Iterator[None]:
    """Turn the failures of the system and of libraries into one line that names the source."""
    try:
        yield
    except (OSError, pa.ArrowException, *_DAMAGED) as error:
        if isinstance(error, MemoryError):
            raise
        raise DataError(f"cannot read {label}: {reason_for(error)}") from error


@contextmanager
def opened(location: Location | OpenFile) -> Iterator[OpenFile]:
    """Open a path, a URL or "-". A pipe is copied to a file that has no name, so it cannot stay."""
    if isinstance(location, OpenFile):
        with reading_errors(location.label):
            yield location
        return
    label = "standard input" if location == "-" else label_of(location)
    with reading_errors(label), ExitStack() as stack:
        file: IO[bytes]
        file = sys.stdin.buffer if location == "-" else stack.enter_context(open_binary(location))
        try:
            access = PUBLIC if is_remote(location) else Access.of(file.fileno())
        except OSError:  # Standard input need not be a file of the system's.
            access = PUBLIC
        if location == "-" or not file.seekable():
            shutil.copyfileobj(file, file := stack.enter_context(TemporaryFile()))
        packed = OpenFile(file, label, access)
        yield replace(packed, file=_unpacked(packed, stack))


@contextmanager
def rereadable(source: Any) -> Iterator[Any]:
    """Yield any source as it is, except a pipe, which gives its bytes only once."""
    if isinstance(source, str | os.PathLike) and (source == "-" or Path(source).is_fifo()):
        with opened(source) as copy:
            yield copy
    else:
        yield source


def read_negatives(location: Location) -> Negatives:
    """Read a `.test.negative` file of He et al. (2017)."""
    with opened(location) as source:
        return parse_negatives(Text(source.file, source.label))


def _unpacked(packed: OpenFile, stack: ExitStack) -> IO[bytes]:
    start = packed.start()
    for signature, unpack in _UNPACKERS.items():
        if start.startswith(signature):
            return stack.enter_context(unpack(packed.file))  # type: ignore[no-any-return]
    if start.startswith(_ZIP):
        archive = stack.enter_context(zipfile.ZipFile(packed.file))
        members = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        if len(members) == 1 and not archive.getinfo(members[0]).flag_bits & 1:  # No password.
            return stack.enter_context(archive.open(members[0]))
    return packed.file


def open_file(source: OpenFile, request: Request) -> Table:
    start, label = source.start(), source.label
    if start[8:].startswith(b'{"__metadata__":{"neuralcf"'):
        raise DataError(f"{label} is a trained model, and a log is needed here")
    if start.startswith(PARQUET):
        table = open_parquet(source.file, label)
    elif start.startswith(WORKBOOKS):
        sheet = sheet_as_csv(source.file, label, request.options.sheet, request.about)
        request = replace(request, options=replace(request.options, separator=","))
        table = _open_text(Text(sheet, label, "utf-8"), request)
        table.format = table.format if table.format in ("lists", "baskets") else "workbook"
        table.separator = None
    else:
        text = Text(source.file, label, request.options.encoding, request.earlier.encoding)
        table = _open_text(text, request)
        table.encoding = lambda: text.encoding or "utf-8"
    table.access = source.access
    return table


def _open_text(text: Text, request: Request) -> Table:
    label, layout = text.label, request.options.layout
    if STARTS_JSON.match(next(text.pieces(), b"")):
        return open_json(text, request)
    lines, size = {}, 0
    for number, line in islice(text.lines(), SAMPLE_ROWS):
        lines[number] = line
        if (size := size + len(line)) > LONGEST_ROW:
            break
    start = "".join(lines.values()).lstrip()
    if start.strip() in ("", "[]"):
        return Table(label, "empty")
    if 2 * len(re.findall(r'^\s*\{\s*".*\}\s*$', start, re.MULTILINE)) > len(lines):
        raise DataError(f"{label} looks like JSON lines, but starts with {start[:20]!r}: drop that")
    if PAIR.match(start):
        users, items, *_ = parse_negatives(text)
        return Table.of_arrays(label, "test negatives", {"user": users, "item": items})
    dialect = find_dialect(lines, label, request)
    if layout is None and dialect.named_header is None:
        layout = request.earlier.layout or ("lists" if holds_lists(dialect) else None)
    if layout in ("lists", "baskets"):
        return open_ragged(text, dialect, layout)
    table = open_delimited(text, dialect)
    is_authors = ".rating" in Path(label).suffixes[-2:] and not table.has_header
    return replace(table, format="ratings") if is_authors else table
