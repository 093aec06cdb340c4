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
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from neuralcf.data.reading.options import option
from neuralcf.errors import DataError
from neuralcf.files import FilePath

_BLOCK = 1 << 18
_UNPACKERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


@contextmanager
def opened(path: FilePath) -> Iterator[tuple[Path, str, Path]]:
    """Yield an unpacked file that can be read twice, its label, and a folder for copies of it."""
    label = "standard input" if path == "-" else os.fspath(path)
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
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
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
    return path


def as_utf8(path: Path, label: str, folder: Path, encoding: str | None = None) -> Path:
    """The file itself if it is plain ASCII, as most large ones are, else a copy in UTF-8."""
    with path.open("rb") as file:
        unusual = next((block for block in _blocks(file) if not _is_plain(block)), None)
    if unusual is None and encoding is None:
        return path
    encoding = encoding or _encoding(path, label)
    target = folder / "utf8"
    try:
        with (
            path.open(encoding=encoding) as source,
            target.open("w", encoding="utf-8", newline="\n") as copy,
        ):
            for text in iter(partial(source.read, _BLOCK), ""):
                copy.write(text.replace("\ufeff", ""))  # Joined files have a BOM each.
    except UnicodeError as error:
        raise DataError(f"{label} is not all in {encoding}: set {option('encoding')}") from error
    return target


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, _BLOCK), b"")


def _is_plain(block: bytes) -> bool:
    return block.isascii() and b"\r" not in block and b"\0" not in block


def _encoding(path: Path, label: str) -> str:
    from charset_normalizer import from_path

    match = from_path(
        path, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False
    ).best()
    if match is None:
        raise DataError(f"{label} is not text in a usual encoding: set {option('encoding')}")
    return match.encoding
