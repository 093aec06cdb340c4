"""Read and number generated CSV rows, beside `pandas.read_csv` with two `factorize` calls.

python benchmarks/reading.py [--rows 10000000] [--runs 3]
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pandas as pd

from neuralcf.data.reading import read

TARGET = 1.0
ID_KINDS = {"integer": "u, i", "string": "'user-' || u, 'sku-' || i"}


def generate(path: Path, rows: int, ids: str) -> None:
    """Rows in no order, with 50 a user on average and a long tail of items."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "u": rng.integers(0, max(rows // 50, 1), rows),
            "i": (50_000 * rng.random(rows) ** 3).astype(np.int64),
            "t": rng.integers(1_500_000_000, 1_700_000_000, rows),
        }
    )
    with duckdb.connect() as database:
        database.register("events", frame)
        query = f"FROM (SELECT {ids}, t FROM events) AS log(user_id, item_id, timestamp)"
        database.sql(query).write_csv(str(path))


def with_pandas(path: Path) -> tuple[int, int, int]:
    frame = pd.read_csv(path)
    (_, users), (_, items) = pd.factorize(frame["user_id"]), pd.factorize(frame["item_id"])
    return len(frame), len(users), len(items)


def with_neuralcf(path: Path) -> tuple[int, int, int]:
    events = read(path)
    return len(events), events.n_users, events.n_items


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    settings = parser.parse_args()
    print(f"{settings.rows:,} rows, best of {settings.runs}; neuralcf also sorts them")
    with TemporaryDirectory() as folder:
        path = Path(folder, "events.csv")
        for kind, ids in ID_KINDS.items():
            generate(path, settings.rows, ids)
            seconds, counts = {with_pandas: [], with_neuralcf: []}, set()
            for reader in [*seconds] * settings.runs:
                start = time.perf_counter()
                counts.add(reader(path))
                seconds[reader].append(time.perf_counter() - start)
            assert len(counts) == 1, f"the readers disagree: {counts}"
            theirs, ours = map(min, seconds.values())
            print(
                f"{kind} ids: pandas {theirs:.2f} s, neuralcf {ours:.2f} s: "
                f"{theirs / ours:.2f}x its speed (target {TARGET:.2f}x)"
            )


if __name__ == "__main__":
    main()
