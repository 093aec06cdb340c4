"""Compressing a model file's arrays without loss, and rounding weights so that they compress."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from neuralcf.arrays import Array, Weights
from neuralcf.memory_limit import total_memory

_MIN_BYTES = 1 << 12
_MAX_BYTES = 1 << 26  # A larger array stays as it is, so that loading can map it and not copy it.
_SAMPLE = 1 << 12
_MAX_SHARE = 0.6  # To save less, as on floats that are not rounded, is not worth the time.
_TYPES = "int8", "uint8", "uint16", "int32", "int64", "float32", "float64"
_FLOAT32_BITS = 24


def compressed(arrays: Weights) -> tuple[Weights, dict[str, Any]]:
    """Return the arrays to store, and what `decompressed` needs for each that became bytes."""
    stored = dict(arrays)
    facts: dict[str, Any] = {}
    # In order of name, so that the same model always gives the same bytes.
    for name, array in sorted(arrays.items()):
        if not _is_compressible(array):
            continue
        flat = np.ascontiguousarray(array).reshape(-1)
        sample = flat[len(flat) // 2 :][:_SAMPLE]
        sizes = {differences: len(_encoded(sample, differences)) for differences in (False, True)}
        differences = sizes[True] < sizes[False]
        if sizes[differences] <= _MAX_SHARE * sample.nbytes:
            stored[name] = _encoded(flat, differences)
            facts[name] = {"dtype": array.dtype.name, "shape": array.shape}
            facts[name]["differences"] = differences
    return stored, facts


def decompressed(stored: Weights, facts: Mapping[str, Any]) -> Weights:
    """Return the arrays that `compressed` was given. Raises KeyError or ValueError if none."""
    sizes = (_size_of(one["dtype"], one["shape"]) for one in dict(facts).values())
    if sum(sizes) > total_memory():
        raise ValueError("its compressed arrays would not fit in memory")
    return stored | {name: _decoded(stored[name], **one) for name, one in dict(facts).items()}


def rounded(weights: Weights, bits: int) -> Weights:
    """Return weights whose floats have at most so many significant bits, which compress well.

    An array stays as it is if it is too small or too large to be compressed.
    """
    dropped = _FLOAT32_BITS - bits

    def round_one(array: Array) -> Array:
        if array.dtype != np.float32 or not _is_compressible(array):
            return array
        # A carry out of the mantissa raises the exponent, which is the right result.
        integers = array.view(np.uint32) + np.uint32(1 << dropped - 1)
        integers &= ~np.uint32((1 << dropped) - 1)
        result = integers.view(np.float32)
        # Values that are not finite must stay so, for the checks to find them.
        return result if np.isfinite(array).all() and np.isfinite(result).all() else array

    return {name: round_one(array) for name, array in weights.items()}


def _is_compressible(array: Array) -> bool:
    return array.dtype.name in _TYPES and _MIN_BYTES <= array.nbytes <= _MAX_BYTES


def _encoded(flat: Array, differences: bool) -> Array:
    """Compress all first bytes, then all second ones and so on, since like bytes are alike."""
    import pyarrow as pa

    integers = flat.view(f"u{flat.itemsize}")
    if differences:
        integers = np.diff(integers, prepend=integers.dtype.type(0))
    planes = np.ascontiguousarray(integers.view(np.uint8).reshape(-1, flat.itemsize).T)
    return np.frombuffer(pa.Codec("zstd", 1).compress(planes.data), np.uint8)


def _size_of(dtype: str, shape: list[int]) -> int:
    """Return an array's bytes. Raises ValueError unless such an array is ever compressed."""
    if dtype in _TYPES and 0 < (size := math.prod(shape) * np.dtype(dtype).itemsize) <= _MAX_BYTES:
        return size
    raise ValueError(f"no compressed array is {dtype} {shape}")


def _decoded(data: Array, dtype: str, shape: list[int], differences: bool) -> Array:
    import pyarrow as pa

    array = np.empty(shape, dtype)
    try:
        planes = pa.Codec("zstd").decompress(data.data, array.nbytes)
    except OSError as error:
        raise ValueError(f"an array does not decompress: {error}") from None
    integers = array.reshape(-1).view(f"u{array.itemsize}")
    columns = integers.view(np.uint8).reshape(-1, array.itemsize)
    for place, plane in enumerate(np.frombuffer(planes, np.uint8).reshape(array.itemsize, -1)):
        columns[:, place] = plane
    if differences:
        np.cumsum(integers, dtype=integers.dtype, out=integers)
    return array
