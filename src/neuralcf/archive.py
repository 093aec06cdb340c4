"""Model files and checkpoints: arrays and one JSON document in safetensors. Nothing runs."""

import hashlib
import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from neuralcf.arrays import Weights
from neuralcf.errors import ModelFileError
from neuralcf.files import FilePath, replacing

FORMAT_VERSION = 3
LARGE_FILE = 256 << 20
_KEY = "neuralcf"


def write(path: FilePath, document: dict[str, Any], arrays: Weights) -> None:
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    document = {"format": FORMAT_VERSION, **document}
    sealed = document | {"checksum": _checksum(document, arrays)}
    with replacing(path) as draft:
        try:
            save_file(arrays, draft, metadata={_KEY: json.dumps(sealed)})
        except SafetensorError as error:
            raise OSError(error) from error


def is_archive(path: Path) -> bool:
    with suppress(OSError, SafetensorError), safe_open(path, "numpy") as file:
        return _KEY in (file.metadata() or ())
    return False


def read(path: FilePath) -> tuple[dict[str, Any], Weights]:
    with opened(path, memory_map=False) as contents:
        return contents


@contextmanager
def opened(path: FilePath, memory_map: bool | None) -> Iterator[tuple[dict[str, Any], Weights]]:
    """The checksum is worked out while the block runs, and a wrong one is the error that counts."""
    document, arrays, checksum = _contents(path, memory_map)
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(_checksum, deepcopy(document), arrays)
        try:
            yield document, arrays
        finally:
            if found.result() != checksum:
                raise ModelFileError(f"{path} is damaged: it does not match its checksum")


def _contents(path: FilePath, memory_map: bool | None) -> tuple[dict[str, Any], Weights, str]:
    source = Path(path).expanduser()
    if not source.is_file():
        raise ModelFileError(f"there is no model file at {path}: check the path, or train one")
    try:
        if memory_map is None:  # Windows cannot replace a file that is mapped.
            memory_map = os.name == "posix" and source.stat().st_size >= LARGE_FILE
        with safe_open(source, "numpy"), source.open("rb") as file:  # The first checks the layout.
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            document = json.loads(header.pop("__metadata__")[_KEY])
            if document["format"] > FORMAT_VERSION:
                raise ModelFileError(
                    f"{path} has format version {document['format']}, and this release reads up "
                    f"to {FORMAT_VERSION}: upgrade neuralcf"
                )
            arrays = _arrays(file, header, memory_map)
        return document, arrays, document.pop("checksum" if document["format"] >= 3 else "sha256")
    except OSError as error:
        raise ModelFileError(f"cannot read {path}: {error}") from error
    except (SafetensorError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise ModelFileError(f"{path} is not a neuralcf model file, or is damaged") from error


def _arrays(file: BinaryIO, header: dict[str, Any], memory_map: bool) -> Weights:
    """safetensors' own reader cannot map, and copies slowly. Writing to these changes no file."""
    start, arrays = file.tell(), {}
    mapped = np.asarray(np.memmap(file, np.uint8, "c")) if memory_map else None
    for name, entry in header.items():
        kind, (first, end) = entry["dtype"], entry["data_offsets"]
        if mapped is None:
            file.seek(start + first)
            data = np.fromfile(file, np.uint8, end - first)
        else:
            data = mapped[start + first : start + end]
        dtype = bool if kind == "BOOL" else f"<{kind[0].lower()}{int(kind[1:]) // 8}"
        arrays[name] = np.require(data.view(dtype).reshape(entry["shape"]), requirements="A")
    return arrays


def _checksum(document: dict[str, Any], arrays: Weights) -> str:
    digest = xxhash.xxh3_128() if document["format"] >= 3 else hashlib.sha256()
    digest.update(json.dumps(document, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def prefixed(prefix: str, arrays: Weights) -> Weights:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Weights) -> Weights:
    names = (name for name in arrays if name.startswith(f"{prefix}."))
    return {name[len(prefix) + 1 :]: arrays[name] for name in names}
