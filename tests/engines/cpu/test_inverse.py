"""The blocked inverse against NumPy's."""

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from neuralcf.engines.cpu.neighbours import inverse


def gram_matrix(size):
    """Counts of pairs with a long tail, so that the diagonal spans orders of magnitude."""
    chances = (1 + np.arange(size)) ** -0.7
    rows = (np.random.default_rng(size).random((2000, size)) < chances).astype(np.float32)
    return rows.T @ rows + np.eye(size, dtype=np.float32)


@pytest.mark.parametrize("size", [1, 191, 192, 193, 600])
def test_the_inverse_is_numpys_and_the_same_on_any_number_of_threads(size):
    expected = np.linalg.inv(gram_matrix(size).astype(float))
    one, three = gram_matrix(size), gram_matrix(size)
    inverse.invert(one, 1)
    inverse.invert(three, 3)
    np.testing.assert_allclose(one, expected, atol=2e-5 * np.abs(expected).max())
    np.testing.assert_array_equal(one, three)


def test_a_fault_in_a_late_block_is_found():
    matrix = gram_matrix(400)
    matrix[-1, 0] = matrix[0, -1] = 1e4
    with pytest.raises(np.linalg.LinAlgError):
        inverse.invert(matrix, 2)


def test_blas_starts_no_threads_that_would_spin_on_a_busy_machine(monkeypatch):
    counts = set()

    def note(*_):
        counts.update(one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas")

    monkeypatch.setattr(inverse, "_sweep", note)
    inverse.invert(gram_matrix(5), 2)
    assert counts == {1}
