"""The test negatives of He et al. (2017): lines of `(user,item)` and then other items."""

import re
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import Array
from neuralcf.data.ids import as_integers
from neuralcf.errors import DataError
from neuralcf.io.sources.text import Text

PAIR = re.compile(r"\s*\(\s*([^,()]+?)\s*,\s*([^,()]+?)\s*\)(?:\s|$)")


class Negatives(NamedTuple):
    """Test pair `n` has the next `counts[n]` items of `negatives`. All are the file's own ids."""

    users: Array
    items: Array
    counts: Array
    negatives: Array


def parse_negatives(text: Text) -> Negatives:
    import pandas as pd

    users, items, counts, negatives = [], [], [], []
    for number, line in text.lines():
        if not (pair := PAIR.match(line)):
            raise DataError(
                f"{text.label}, line {number} does not start with (user,item): {line[:40]!r}"
            )
        listed = line[pair.end() :].split("\t" if "\t" in line else None)
        listed = [item for item in map(str.strip, listed) if item]
        users.append(pair[1])
        items.append(pair[2])
        counts.append(len(listed))
        negatives += listed
    if not users:
        raise DataError(f"{text.label} is empty")

    def typed(texts: list[str]) -> Array:
        codes, distinct = pd.factorize(np.array(texts, object))
        numbers = as_integers(distinct)
        return np.asarray((distinct if numbers is None else numbers)[codes])

    every_item = typed(items + negatives)
    return Negatives(
        typed(users), every_item[: len(items)], np.array(counts, np.int64), every_item[len(items) :]
    )
