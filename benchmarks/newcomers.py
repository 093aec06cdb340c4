"""Users who are held out of training and given by history, against the same users trained in.

python benchmarks/newcomers.py [--data movies] [--dev] [neumf] [fusion] ...
"""

import argparse
import time

import numpy as np
from fusion import open_split
from harness import Report

import neuralcf as ncf
from neuralcf.models.registry import model_named

SHARE, EVERY = 0.9, 5


def hit_ratio(lists, test):
    return len(lists.merge(test, on=["user_id", "item_id"])) / len(test)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["neumf", "fusion"])
    parser.add_argument("--data", default="movies")
    parser.add_argument("--dev", action="store_true", help="test on rows of the training file")
    parser.add_argument("--threads", type=int)
    arguments, report = parser.parse_args(), Report()
    train, test, _ = open_split(arguments.data)
    train, test = ncf.leave_one_out(train) if arguments.dev else (train, test)
    guests, how = train.user_ids.values[::EVERY], {"threads": arguments.threads}
    others = train.select(train.users % EVERY > 0)
    rows, test = train.to_pandas(), test.to_pandas()
    # Rows of one time are given in a random order, not in that of their ids.
    rows = rows[rows["user_id"].isin(guests) & rows["item_id"].isin(others.item_ids.values)]
    rows = rows.sample(frac=1, random_state=0)
    rows = rows.sort_values("timestamp", kind="stable") if "timestamp" in rows else rows
    histories = {user: items.to_numpy() for user, items in rows.groupby("user_id")["item_id"]}
    test = test[np.isin(test["user_id"], guests)]
    for name in arguments.models:
        kind = model_named(name)
        inside = hit_ratio(kind().fit(train, **how).recommend(guests), test)
        model, started = kind().fit(others, **how), time.perf_counter()
        outside = hit_ratio(model.recommend_for(histories), test)
        each = 1000 * (time.perf_counter() - started) / len(histories)
        measured = f"{outside:.4f} against {inside:.4f}: {outside / inside:.0%}, {each:.1f} ms each"
        what = f"{kind.__name__}: HR@10 of {len(histories)} newcomers"
        report.add(what, measured, f"{SHARE:.0%}", outside >= SHARE * inside)
    report.finish()


if __name__ == "__main__":
    main()
