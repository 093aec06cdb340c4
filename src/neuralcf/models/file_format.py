"""The model file: arrays and one JSON document in a safetensors container. Nothing in it runs."""

import hashlib
import json
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from neuralcf.arrays import Array, Lists, Weights
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.errors import ModelFileError
from neuralcf.files import FilePath, replacing

FORMAT_VERSION = 1
_KEY = "neuralcf"


def write(path: FilePath, document: dict[str, Any], arrays: Weights) -> None:
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    document = {"format": FORMAT_VERSION, **document}
    sealed = document | {"sha256": _checksum(document, arrays)}
    with replacing(path) as draft:
        try:
            save_file(arrays, draft, metadata={_KEY: json.dumps(sealed)})
        except SafetensorError as error:
            raise OSError(error) from error


def read(path: FilePath) -> tuple[dict[str, Any], Weights]:
    source = Path(path).expanduser()
    if not source.is_file():
        raise ModelFileError(f"there is no model file at {path}: check the path, or train one")
    try:
        with safe_open(source, "numpy") as file:
            document = json.loads(file.metadata()[_KEY])
            if document["format"] > FORMAT_VERSION:
                raise ModelFileError(
                    f"{path} has format version {document['format']}, and this release reads up "
                    f"to {FORMAT_VERSION}: upgrade neuralcf"
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        checksum = document.pop("sha256")
    except OSError as error:
        raise ModelFileError(f"cannot read {path}: {error}") from error
    except (SafetensorError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise ModelFileError(f"{path} is not a neuralcf model file, or is damaged") from error
    if checksum != _checksum(document, arrays):
        raise ModelFileError(f"{path} is damaged: it does not match its checksum")
    return document, arrays


def _checksum(document: dict[str, Any], arrays: Weights) -> str:
    digest = hashlib.sha256(json.dumps(document, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()


def pack_labels(name: str, labels: Array) -> Weights:
    """Integers as they are; texts as UTF-8 laid end to end, with where each begins."""
    if labels.dtype != object:
        return {name: labels}
    encoded = [label.encode(errors="surrogatepass") for label in labels]
    starts = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    return {name: np.frombuffer(b"".join(encoded), np.uint8), f"{name}_starts": starts}


def unpack_labels(name: str, arrays: Weights) -> Array:
    if f"{name}_starts" not in arrays:
        require(arrays[name].dtype == np.int64 and arrays[name].ndim == 1, name)
        return arrays[name]
    text, spans = arrays[name].tobytes(), pairwise(arrays[f"{name}_starts"].tolist())
    return np.array(
        [text[start:end].decode(errors="surrogatepass") for start, end in spans], object
    )


def pack_lists(name: str, lists: Lists) -> Weights:
    return {f"{name}_starts": lists.starts, f"{name}_codes": lists.codes}


def unpack_lists(name: str, arrays: Weights) -> Lists:
    return Lists(arrays[f"{name}_starts"], arrays[f"{name}_codes"])


def require_lists(name: str, arrays: Weights, size: int, limit: int) -> Lists:
    """Kernels do not check bounds, so lists from a file are checked here."""
    starts, codes = lists = unpack_lists(name, arrays)
    require(starts.dtype == np.int64 and starts.shape == (size + 1,), name)
    require(codes.dtype == np.int32 and codes.shape == (starts[-1],), name)
    require(starts[0] == 0 and (starts[:-1] <= starts[1:]).all(), name)
    require(((codes >= 0) & (codes < limit)).all(), name)
    return lists


def pack_sparse(name: str, matrix: Sparse) -> Weights:
    return pack_lists(name, matrix.lists) | {f"{name}_values": matrix.values}


def unpack_sparse(name: str, arrays: Weights) -> Sparse:
    return Sparse(unpack_lists(name, arrays), arrays[f"{name}_values"])


def require_sparse(name: str, arrays: Weights, rows: int, columns: int) -> None:
    lists = require_lists(name, arrays, rows, columns)
    require_floats(arrays, [(f"{name}_values", lists.codes.shape)])


def require_floats(arrays: Weights, shapes: Iterable[tuple[str, tuple[int, ...]]]) -> None:
    for name, shape in shapes:
        array = arrays[name]
        require(array.dtype == np.float32 and array.shape == shape, name)
        require(np.isfinite(array).all(), name)


def require(holds: object, name: str) -> None:
    if not holds:
        raise ValueError(f"{name} does not fit the rest")


def prefixed(prefix: str, arrays: Weights) -> Weights:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Weights) -> Weights:
    names = (name for name in arrays if name.startswith(f"{prefix}."))
    return {name[len(prefix) + 1 :]: arrays[name] for name in names}
