"""Model files and checkpoints: arrays and one JSON document in safetensors. Nothing runs."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from neuralcf.arrays import Weights
from neuralcf.errors import ModelFileError
from neuralcf.files import FilePath, replacing

FORMAT_VERSION = 2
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


def prefixed(prefix: str, arrays: Weights) -> Weights:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Weights) -> Weights:
    names = (name for name in arrays if name.startswith(f"{prefix}."))
    return {name[len(prefix) + 1 :]: arrays[name] for name in names}
