"""Where data lives: at a local path, or at the URL of an object store or a database."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias
from urllib.parse import unquote

Location: TypeAlias = str | os.PathLike[str]

_SCHEME = re.compile(r"([a-zA-Z][\w+.-]+)://")
_OBJECT_STORES = {"s3", "gs", "gcs", "abfs", "abfss", "hdfs"}
# Up to the last @, since people leave @ and / in a password unescaped.
# A URL that was made a path has lost one of its two slashes.
_PASSWORD = re.compile(r"(\w\w://?[^:/\s]*:)(.*)(?=@)", re.DOTALL)
_PASSWORD_SETTING = re.compile(r"(?i)((?:^|[\s;?&])(?:password|pwd) *= *)('[^']*'|[^\s;&]*)")
_PASSWORD_IN_PROSE = re.compile(r"(://[^:/\s]*:)\S*(?=@)")
_SECRET_PARAMETER = re.compile(r"(?i)([?&]\w*(?:password|pwd|secret|token|key|sig)\w*=)([^&\s]*)")
_SHORTEST_SECRET_PIECE = 3


def scheme_of(location: object) -> str | None:
    """Return a URL's scheme in lower case, or None for anything but a URL."""
    found = _SCHEME.match(location) if isinstance(location, str) else None
    return found[1].lower() if found else None


def is_remote(location: object) -> bool:
    """Whether this is the URL of something in an object store."""
    return scheme_of(location) in _OBJECT_STORES


def label_of(location: Location) -> str:
    """Return a location as messages show it: without a password, or a URL's parameters.

    What is taken for a path may be a mistyped URL or a driver's connection string.
    """
    text = _PASSWORD.sub(r"\1***", os.fspath(location))
    return text.partition("?")[0] if scheme_of(text) else _PASSWORD_SETTING.sub(r"\1***", text)


def without_passwords(text: str, url: str = "") -> str:
    """Hide the password of each URL in a text, and each piece of the password of `url`."""
    secrets = [found[2] for form in (_PASSWORD, _SECRET_PARAMETER) for found in form.finditer(url)]
    # A driver that misreads a URL may quote a part of the password as a host or a port.
    pieces = {piece for secret in secrets for piece in re.split("[@/:?#& ]", secret)}
    pieces = {*secrets, *map(unquote, secrets), *pieces}
    for piece in sorted(pieces, key=len, reverse=True):
        if len(piece) >= _SHORTEST_SECRET_PIECE:
            text = text.replace(piece, "***")
    return _SECRET_PARAMETER.sub(r"\1***", _PASSWORD_IN_PROSE.sub(r"\1***", text))


@contextmanager
def object_store(url: str) -> Iterator[tuple[Any, str]]:
    """Yield PyArrow's file system for a URL, and the path in it. Failures become OSError."""
    import pyarrow as pa
    from pyarrow.fs import FileSystem

    try:
        yield FileSystem.from_uri(url)
    except FileNotFoundError:
        raise FileNotFoundError(2, "No such object") from None
    except (OSError, pa.ArrowException) as error:
        raise OSError(without_passwords(str(error), url)) from None


@contextmanager
def open_binary(location: Location) -> Iterator[BinaryIO]:
    """Open a local file or a remote object for reading."""
    if is_remote(location):
        with object_store(str(location)) as (store, path), store.open_input_file(path) as file:
            yield file
    else:
        with local_path(location).open("rb") as file:
            yield file


def local_path(location: Location) -> Path:
    """Return the path of a location that is no URL."""
    if scheme := scheme_of(location):
        raise OSError(f"{scheme}:// is not a place for files: use a path, or s3://, gs://, abfs://")
    if location == "":  # An unset variable of the shell gives this, and Python takes it for ".".
        raise OSError("the path is empty")
    return Path(location).expanduser()


def reason_for(error: Exception) -> str:
    """Return the cause of a library's or the system's error, in one line."""
    return str(getattr(error, "strerror", None) or error).strip().partition("\n")[0]
