"""How ids, lists and weights lie in a model file, and the checks on them as they come out."""

from collections.abc import Iterable

import numpy as np

from neuralcf.arrays import CSR, Array, Weights
from neuralcf.data.features import Features, Spec
from neuralcf.data.ids import IdMap
from neuralcf.data.labels import Labels
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.cpu.threads import spans
from neuralcf.engines.fields import Field

_PIECE = 1 << 18  # Checking a large array whole would fill fresh memory with marks.


def pack_labels(name: str, labels: Array | Labels) -> Weights:
    """Return the arrays that store texts, or an array of integers."""
    if isinstance(labels, Labels):
        return {name: labels.text, f"{name}_starts": labels.starts}
    return {name: labels}


def require_labels(name: str, arrays: Weights) -> Labels:
    """Return stored texts, after checking that they decode."""
    return Labels(arrays[name], arrays[f"{name}_starts"]).checked()


def pack_ids(name: str, ids: IdMap) -> Weights:
    """Return the arrays that store a map of ids."""
    mark = {f"{name}_mixed": np.ones(1, bool)} if ids.is_mixed else {}
    return pack_labels(name, ids.packed()) | mark


def require_ids(name: str, arrays: Weights) -> IdMap:
    """Return a stored map of ids, after checking it."""
    if f"{name}_starts" in arrays:
        return IdMap(require_labels(name, arrays), is_mixed=f"{name}_mixed" in arrays)
    require(arrays[name].dtype == np.int64 and arrays[name].ndim == 1, name)
    return IdMap(arrays[name])


def pack_csr(name: str, lists: CSR) -> Weights:
    """Return the arrays that store a CSR pattern."""
    return {f"{name}_starts": lists.indptr, f"{name}_codes": lists.indices}


def unpack_csr(name: str, arrays: Weights) -> CSR:
    """Return a stored CSR pattern, unchecked."""
    return CSR(arrays[f"{name}_starts"], arrays[f"{name}_codes"])


def require_csr(name: str, arrays: Weights, size: int, limit: int) -> CSR:
    """Return a stored CSR pattern, after checking its bounds, since the kernels do not."""
    starts, codes = lists = unpack_csr(name, arrays)
    require(starts.dtype == np.int64 and starts.shape == (size + 1,), name)
    require(codes.dtype == np.int32 and codes.shape == (starts[-1],), name)
    require(starts[0] == 0 and (starts[:-1] <= starts[1:]).all(), name)
    require(not len(codes) or codes.view(np.uint32).max() < limit, name)
    return lists


def require_rising(name: str, lists: CSR) -> None:
    """Raise ValueError unless the codes of each row rise."""
    (starts, codes), later = lists, lists.indices[1:]
    falls = sum(np.count_nonzero(later[one] <= codes[one]) for one in spans(len(later), _PIECE))
    firsts = starts[:-1][(lists.lengths > 0) & (starts[:-1] > 0)]
    require(falls == np.count_nonzero(codes[firsts] <= codes[firsts - 1]), name)


def pack_sparse(name: str, matrix: Sparse) -> Weights:
    """Return the arrays that store a sparse matrix."""
    return pack_csr(name, matrix.lists) | {f"{name}_values": matrix.values}


def unpack_sparse(name: str, arrays: Weights) -> Sparse:
    """Return a stored sparse matrix, unchecked."""
    return Sparse(unpack_csr(name, arrays), arrays[f"{name}_values"])


def require_sparse(name: str, arrays: Weights, rows: int, columns: int) -> None:
    """Raise ValueError unless a stored sparse matrix has this shape and finite values."""
    lists = require_csr(name, arrays, rows, columns)
    require_floats(arrays, [(f"{name}_values", lists.indices.shape)])


def pack_features(side: str, features: Features) -> Weights:
    """Return the arrays that store the features of users, items or contexts."""
    return {
        f"{side}_features.{number}.{name}": array
        for number, field in enumerate(features.fields)
        for name, array in (("codes", field.codes), ("values", field.values))
    }


def require_features(side: str, arrays: Weights, specs: list[Spec], rows: int) -> Features:
    """Return one side's stored features, after checking them."""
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
    """Raise ValueError unless these arrays are finite `float32` of these shapes."""
    for name, shape in shapes:
        array = arrays[name]
        if array.dtype != np.float32 or array.shape != shape:
            raise ValueError(f"{name} is {array.dtype} {array.shape}, and not float32 {shape}")
        flat = array.reshape(-1)
        if not all(np.isfinite(flat[one]).all() for one in spans(len(flat), _PIECE)):
            raise ValueError(f"{name} has values that are not finite")


def require(holds: object, name: str) -> None:
    """Raise ValueError, naming a part of the file, unless a condition holds."""
    if not holds:
        raise ValueError(f"{name} does not fit the rest")
