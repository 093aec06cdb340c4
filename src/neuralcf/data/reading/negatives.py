"""The test negatives of He et al. (2017): lines of `(user,item)` and then other items."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import Array
from neuralcf.data.ids import as_integers
from neuralcf.data.reading.text import as_utf8, opened
from neuralcf.errors import DataError
from neuralcf.files import FilePath

PAIR = re.compile(r"\s*\(\s*([^,()]+?)\s*,\s*([^,()]+?)\s*\)(?:\s|$)")


class Negatives(NamedTuple):
    """Test pair `n` has the next `counts[n]` items of `negatives`. All are the file's own ids."""

    users: Array
    items: Array
    counts: Array
    negatives: Array


def read_negatives(path: FilePath) -> Negatives:
    with opened(path) as (file, label, folder):
        return parse_negatives(as_utf8(file, label, folder, None)[0], label)


def parse_negatives(path: Path, label: str) -> Negatives:
    import pandas as pd

    users, items, counts, negatives = [], [], [], []
    with path.open(encoding="utf-8") as file:
        for number, line in enumerate(file, 1):
            if pair := PAIR.match(line):
                rest = line[pair.end() :]
                listed = rest.split("\t" if "\t" in line else None)
                listed = [item for item in map(str.strip, listed) if item]
                users.append(pair[1])
                items.append(pair[2])
                counts.append(len(listed))
                negatives += listed
            elif line.strip():
                raise DataError(
                    f"{label}, line {number} does not start with (user,item): {line[:40]!r}"
                )
    if not users:
        raise DataError(f"{label} is empty")

    def typed(texts: list[str]) -> Array:
        codes, distinct = pd.factorize(np.array(texts, object))
        numbers = as_integers(distinct)
        return np.asarray((distinct if numbers is None else numbers)[codes])

    every_item = typed(items + negatives)
    return Negatives(
        typed(users), every_item[: len(items)], np.array(counts, np.int64), every_item[len(items) :]
    )
