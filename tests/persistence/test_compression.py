"""Arrays are compressed, and come back as they were."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neuralcf.persistence.compression import compressed, decompressed, rounded

EDGES = [0, 1, -1, 255, 256, 65_535, 65_536, 2**31 - 1, -(2**31)]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.sampled_from(["i4", "i8", "f4", "f8"]),
    st.sampled_from([0, 1]),
    st.sampled_from(EDGES),
    st.integers(0, 4999),
)
def test_one_odd_value_anywhere_is_kept(kind, step, value, place):
    array = (7 + step * np.arange(5000)).astype(kind)
    array[place] = value
    array = array.reshape(50, 100).T
    stored, facts = compressed({"a": array})
    assert stored["a"].nbytes < array.nbytes / 2
    (back,) = decompressed(stored, facts).values()
    assert (back.dtype, back.shape) == (array.dtype, array.shape)
    assert back.tobytes() == array.tobytes()


def test_the_bytes_lie_as_the_manual_says():
    stored, facts = compressed({"a": np.arange(258, 258 * 2001, 258, dtype=np.int32)})
    assert facts == {"a": {"dtype": "int32", "shape": (2000,), "differences": True}}
    planes = pa.decompress(stored["a"].tobytes(), 8000, "zstd", asbytes=True)
    assert planes == b"\2" * 2000 + b"\1" * 2000 + b"\0" * 4000


def test_only_rounded_weights_are_compressed():
    weights = {"w": np.random.default_rng(0).normal(size=(2000, 64)).astype(np.float32)}
    assert compressed(weights)[1] == {}
    assert compressed(rounded(weights, 6))[0]["w"].nbytes < 0.3 * weights["w"].nbytes


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_rounding_gives_the_nearest_value_with_so_many_bits(scale):
    array = (np.random.default_rng(0).normal(size=5000) * scale).astype(np.float32)
    mantissas, exponents = np.frexp(array.astype(float))
    expected = np.ldexp(np.round(mantissas * 2**6), exponents - 6)
    once = rounded({"w": array}, 6)
    np.testing.assert_array_equal(once["w"], expected)
    np.testing.assert_array_equal(rounded(once, 11)["w"], expected)


@pytest.mark.parametrize("value", [np.nan, np.inf, np.finfo(np.float32).max])
def test_rounding_neither_makes_nor_hides_a_value_that_is_not_finite(value):
    array = np.full(5000, value, np.float32)
    assert rounded({"w": array}, 6)["w"] is array


@pytest.mark.parametrize(
    "change", [{"dtype": "object"}, {"shape": [10**12]}, {"shape": [4999]}, {"shape": [5001]}]
)
def test_facts_that_do_not_fit_the_bytes_are_refused(change):
    stored, facts = compressed({"a": np.ones(5000, np.int32)})
    with pytest.raises(ValueError, match="compress"):
        decompressed(stored, {"a": facts["a"] | change})


def test_arrays_that_together_exceed_the_memory_are_refused_before_any_is_made():
    facts = {"dtype": "uint8", "shape": [1 << 26], "differences": False}
    with pytest.raises(ValueError, match="would not fit in memory"):
        decompressed({}, dict.fromkeys(map(str, range(200_000)), facts))
