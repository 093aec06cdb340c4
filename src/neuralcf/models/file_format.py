"""How ids, lists and weights lie in a model file, and the checks on them as they come out."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from neuralcf.arrays import Array, Lists, Weights
from neuralcf.data.features import Features, Spec
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.fields import Field


def pack_labels(name: str, labels: Array) -> Weights:
    """Integers as they are; texts as UTF-8 laid end to end, with where each begins."""
    if labels.dtype != object:
        return {name: labels}
    encoded = [label.encode("utf-8", "surrogatepass") for label in labels.tolist()]
    starts = np.append(0, np.fromiter(map(len, encoded), np.int64, len(encoded)).cumsum())
    return {name: np.frombuffer(b"".join(encoded), np.uint8), f"{name}_starts": starts}


def unpack_labels(name: str, arrays: Weights) -> Array:
    if f"{name}_starts" not in arrays:
        require(arrays[name].dtype == np.int64 and arrays[name].ndim == 1, name)
        return arrays[name]
    text, spans = arrays[name].tobytes(), pairwise(arrays[f"{name}_starts"].tolist())
    labels = [text[start:end].decode("utf-8", "surrogatepass") for start, end in spans]
    return np.fromiter(labels, object, len(labels))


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
    require(not len(codes) or codes.view(np.uint32).max() < limit, name)
    return lists


def require_rising(name: str, lists: Lists) -> None:
    rises = np.ones(len(lists.codes) + 1, bool)
    np.greater(lists.codes[1:], lists.codes[:-1], out=rises[1:-1])
    rises[lists.starts] = True
    require(rises.all(), name)


def pack_sparse(name: str, matrix: Sparse) -> Weights:
    return pack_lists(name, matrix.lists) | {f"{name}_values": matrix.values}


def unpack_sparse(name: str, arrays: Weights) -> Sparse:
    return Sparse(unpack_lists(name, arrays), arrays[f"{name}_values"])


def require_sparse(name: str, arrays: Weights, rows: int, columns: int) -> None:
    lists = require_lists(name, arrays, rows, columns)
    require_floats(arrays, [(f"{name}_values", lists.codes.shape)])


def pack_features(side: str, features: Features) -> Weights:
    return {
        f"{side}_features.{number}.{name}": array
        for number, field in enumerate(features.fields)
        for name, array in (("codes", field.codes), ("values", field.values))
    }


def require_features(side: str, arrays: Weights, specs: list[Spec], rows: int) -> Features:
    fields = []
    for number, spec in enumerate(specs):
        name, size = f"{side}_features.{number}", len(spec["values"])
        codes = arrays[f"{name}.codes"]
        require(codes.dtype == np.int32 and codes.shape[:1] == (rows,) and codes.ndim == 2, name)
        require(((codes >= 0) & (codes < size)).all(), name)
        require_floats(arrays, [(f"{name}.values", (rows, codes.shape[1] or size))])
        fields.append(Field(codes, arrays[f"{name}.values"], size))
    return Features(specs, fields)


def require_floats(arrays: Weights, shapes: Iterable[tuple[str, tuple[int, ...]]]) -> None:
    for name, shape in shapes:
        array = arrays[name]
        require(array.dtype == np.float32 and array.shape == shape, name)
        require(np.isfinite(array).all(), name)


def require(holds: object, name: str) -> None:
    if not holds:
        raise ValueError(f"{name} does not fit the rest")
