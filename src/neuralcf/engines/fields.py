"""A feature of users, items or occasions, in the one form that every kind is brought into."""

from typing import NamedTuple

import numpy as np

from neuralcf.arrays import Array, Codes, Floats


class Field(NamedTuple):
    """Row `n` is embedded as the sum of `values[n, j] * table[codes[n, j]]`.

    A category is one code, tags are several, and a number lies between two knots. A ready-made
    vector needs no codes: it has a value for each of the table's rows.
    """

    codes: Codes
    values: Floats
    size: int
    """The rows of the table."""

    @property
    def is_dense(self) -> bool:
        return not self.codes.shape[1]

    def take(self, rows: Array | slice) -> "Field":
        return Field(self.codes[rows], self.values[rows], self.size)

    def embedded(self, table: Floats) -> Floats:
        if self.is_dense:
            return self.values @ table
        columns = zip(self.codes.T, self.values.T, strict=True)
        return np.asarray(sum(values[:, None] * table[codes] for codes, values in columns))
