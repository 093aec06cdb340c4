"""From a file's bytes, packed or not and in any usual encoding, to UTF-8 with plain line ends."""

import bz2
import gzip
import lzma
import os
import shutil
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from neuralcf.data.reading.options import option
from neuralcf.errors import DataError
from neuralcf.files import FilePath

ZIP = b"PK\x03\x04"
PARQUET, WORKBOOKS = b"PAR1\x15", (ZIP, b"\xd0\xcf\x11\xe0")
_BLOCK = 1 << 18
_UNPACKERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGED = (EOFError, NotImplementedError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def first_bytes(path: Path, count: int = 8) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


@dataclass(frozen=True)
class _Piped(os.PathLike[str]):
    """What came through a pipe, under the pipe's name."""

    copy: Path
    label: str

    def __fspath__(self) -> str:
        return str(self.copy)


@contextmanager
def rereadable(source: Any) -> Iterator[Any]:
    """Any source as it is, except a pipe, which gives its bytes only once."""
    if isinstance(source, str | os.PathLike) and (source == "-" or Path(source).is_fifo()):
        with opened(source) as (file, label, _):
            yield _Piped(file, label)
    else:
        yield source


@contextmanager
def opened(path: FilePath) -> Iterator[tuple[Path, str, Path]]:
    """Yield an unpacked file that can be read twice, its label, and a folder for copies of it."""
    label = path.label if isinstance(path, _Piped) else os.fspath(path)
    label = "standard input" if path == "-" else label
    file = Path(path).expanduser()
    with TemporaryDirectory(prefix="neuralcf-") as name:
        folder = Path(name)
        try:
            if path == "-":
                file = _saved(sys.stdin.buffer, folder / "piped")
            elif not file.is_file():
                with file.open("rb") as pipe:
                    file = _saved(pipe, folder / "piped")
            yield _unpacked(file, folder), label, folder
        except (OSError, *_DAMAGED) as error:
            reason = getattr(error, "strerror", None) or error
            raise DataError(f"cannot read {label}: {reason}") from error


def _saved(stream: IO[bytes], target: Path) -> Path:
    with target.open("wb") as file:
        shutil.copyfileobj(stream, file)
    return target


def _unpacked(path: Path, folder: Path) -> Path:
    for signature, unpack in _UNPACKERS.items():
        if first_bytes(path).startswith(signature):
            with unpack(path) as stream:
                return _saved(stream, folder / "unpacked")
    if first_bytes(path).startswith(ZIP):
        with zipfile.ZipFile(path) as archive:
            members = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
            if len(members) == 1 and not archive.getinfo(members[0]).flag_bits & 1:  # No password.
                with archive.open(members[0]) as stream:
                    return _saved(stream, folder / "unpacked")
    return path


def as_utf8(path: Path, label: str, folder: Path, encoding: str | None) -> tuple[Path, str]:
    """A copy in UTF-8, or the file itself if it is plain ASCII; and the encoding that it had."""
    has_returns = False
    with path.open("rb") as file:
        while encoding is None and (block := file.read(_BLOCK)):
            has_returns |= b"\r" in block
            if not block.isascii() or b"\0" in block:
                encoding = _encoding(block + file.read(_BLOCK), label)
    if encoding is None and not has_returns:
        return path, "utf-8"
    encoding, target = encoding or "utf-8", folder / "utf8"
    try:
        with (
            path.open(encoding=encoding) as source,
            target.open("w", encoding="utf-8", newline="\n") as copy,
        ):
            while text := source.read(_BLOCK):
                copy.write(text.replace("\ufeff", ""))  # Joined files have a BOM each.
    except UnicodeError as error:
        raise DataError(f"{label} is not all in {encoding}: set {option('encoding')}") from error
    return target, encoding


def _encoding(sample: bytes, label: str) -> str:
    import chardet

    found = chardet.detect(sample, max_bytes=len(sample), include_encodings=_ENCODINGS)["encoding"]
    if found is None:
        raise DataError(f"{label} is not text, Parquet or a workbook")
    return found
