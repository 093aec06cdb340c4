"""Model files and checkpoints: arrays and one JSON document in safetensors. Nothing runs."""

import json
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np

from neuralcf.access import PUBLIC, Access
from neuralcf.arrays import Weights
from neuralcf.errors import ModelFileError
from neuralcf.files import replacing
from neuralcf.locations import Location, is_remote, label_of, open_binary, reason_for
from neuralcf.persistence.migrations import FORMAT_VERSION, checksum_of

_KEY = "neuralcf"
_LONGEST_HEADER = 100_000_000  # safetensors' own limit.
_KINDS = {"F": "f", "I": "i", "U": "u"}
_BYTES = {"8": 1, "16": 2, "32": 4, "64": 8}
_DAMAGE = AttributeError, LookupError, RecursionError, TypeError, ValueError


class Contents(NamedTuple):
    """What a model file holds, and who may read it."""

    document: dict[str, Any]
    arrays: Weights
    checksum: str
    access: Access


def write(
    location: Location, document: dict[str, Any], arrays: Weights, access: Access = PUBLIC
) -> str:
    """Write a file, whole or not at all, and return its checksum.

    safetensors' own writer goes through a temporary file that a kill would leave behind.
    """
    # The widest types come first, which keeps every array aligned.
    names = sorted(arrays, key=lambda name: (-arrays[name].itemsize, name))
    arrays = {name: np.ascontiguousarray(arrays[name]) for name in names}
    document = {"format": FORMAT_VERSION, **document}
    checksum = _checksum(document, arrays)
    header: dict[str, Any] = {"__metadata__": {_KEY: json.dumps(document | {"checksum": checksum})}}
    end = 0
    for name, array in arrays.items():
        kind = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        offsets = [end, end := end + array.nbytes]
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with replacing(location, access) as draft, draft.open("wb") as file:
        if len(text) > _LONGEST_HEADER:
            raise OSError("its settings and features' categories take over 100 MB")
        file.write(len(text).to_bytes(8, "little") + text)
        for array in arrays.values():
            file.write(array.reshape(-1).view(np.uint8).data)
    return checksum


def checksum_at(location: Location) -> str | None:
    """Return the checksum that a file states, or None if no file of ours is there."""
    with suppress(OSError, *_DAMAGE), open_binary(location) as file:
        return _header(file)[2]
    return None


def read(location: Location) -> tuple[dict[str, Any], Weights]:
    """Return a file's document and arrays, after checking its checksum."""
    with opened(location) as contents:
        return contents.document, contents.arrays


@contextmanager
def opened(location: Location, memory_map: bool = False) -> Iterator[Contents]:
    """Yield a file's contents, and check its checksum while the block runs.

    A wrong checksum is raised in place of any error of the block.
    """
    contents = _contents(location, memory_map)
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(_checksum, deepcopy(contents.document), contents.arrays)
        try:
            yield contents
        finally:
            if found.result() != contents.checksum:
                label = label_of(location)
                raise ModelFileError(f"{label} is damaged: it does not match its checksum")


def _contents(location: Location, memory_map: bool) -> Contents:
    label = label_of(location)
    try:
        with ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(open_binary(location))
            access = PUBLIC if is_remote(location) else Access.of(file.fileno())
            if is_remote(location):
                shutil.copyfileobj(file, file := stack.enter_context(TemporaryFile()), 1 << 24)
                file.seek(0)
            entries, document, checksum = _header(file)
            if document["format"] > FORMAT_VERSION:
                raise ModelFileError(
                    f"{label} has format version {document['format']}, and this release reads up "
                    f"to {FORMAT_VERSION}: upgrade neuralcf"
                )
            return Contents(document, _arrays(file, entries, memory_map), checksum, access)
    except (FileNotFoundError, IsADirectoryError):
        message = f"there is no model file at {label}: check the path, or train one"
        raise ModelFileError(message) from None
    except OSError as error:
        raise ModelFileError(f"cannot read {label}: {reason_for(error)}") from error
    except _DAMAGE as error:
        raise ModelFileError(f"{label} is not a neuralcf model file, or is damaged") from error


def _header(file: IO[bytes]) -> tuple[dict[str, Any], dict[str, Any], str]:
    """Return the arrays' entries, the document without its checksum, and that checksum."""
    length = int.from_bytes(file.read(8), "little")
    if length > _LONGEST_HEADER:
        raise ValueError("the header is too long")
    entries = json.loads(file.read(length))
    document = json.loads(entries.pop("__metadata__")[_KEY])
    return entries, document, document.pop(checksum_of(document["format"])[0], "")


def _arrays(file: IO[bytes], entries: dict[str, Any], memory_map: bool) -> Weights:
    """Read or map the arrays. Writing to them changes no file.

    safetensors' own reader cannot map, and copies slowly.
    """
    start, arrays, position = file.tell(), {}, 0
    size = os.fstat(file.fileno()).st_size - start
    mapped = np.asarray(np.memmap(file, np.uint8, "c")) if memory_map else None
    for name, entry in sorted(entries.items(), key=lambda pair: pair[1]["data_offsets"]):
        kind, (first, end) = entry["dtype"], entry["data_offsets"]
        if not position == first <= end <= size:
            raise ValueError("the arrays do not lie end to end")
        if mapped is None:
            data = np.fromfile(file, np.uint8, end - first)
        else:
            data = mapped[start + first : start + end]
        dtype = bool if kind == "BOOL" else f"<{_KINDS[kind[0]]}{_BYTES[kind[1:]]}"
        arrays[name] = np.require(data.view(dtype).reshape(entry["shape"]), requirements="A")
        position = end
    if position != size:
        raise ValueError("there are bytes after the arrays")
    return arrays


def _checksum(document: dict[str, Any], arrays: Weights) -> str:
    digest = checksum_of(document["format"])[1]
    digest.update(json.dumps(document, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return str(digest.hexdigest())


def prefixed(prefix: str, arrays: Weights) -> Weights:
    """Return the arrays with a prefix before each name."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Weights) -> Weights:
    """Return the arrays whose names have a prefix, without it."""
    names = (name for name in arrays if name.startswith(f"{prefix}."))
    return {name[len(prefix) + 1 :]: arrays[name] for name in names}
