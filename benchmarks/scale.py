"""`Fusion()` on a generated log with very many users.

python benchmarks/scale.py [--users 1000000]
"""

import argparse
import resource
import time

import numpy as np
import pandas as pd
from harness import Report

import neuralcf as ncf

TASTES, ITEMS_A_TASTE = 500, 100


def generate(users):
    """Most users have few rows, and most rows are of one taste's better-known items."""
    random = np.random.default_rng(0)
    user = np.repeat(np.arange(users), random.geometric(0.3, users))
    taste = random.integers(TASTES, size=users)[user]
    taste = np.where(random.random(len(user)) < 0.8, taste, random.integers(TASTES, size=len(user)))
    item = taste * ITEMS_A_TASTE + (ITEMS_A_TASTE * random.random(len(user)) ** 3).astype(int)
    return pd.DataFrame(
        {"user": user, "item": item, "time": random.integers(10**8, size=len(user))}
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int)
    arguments, report = parser.parse_args(), Report()
    train, test = ncf.leave_one_out(generate(arguments.users))
    test = test.select(test.users % 50 == 0)
    report.add("Training rows", repr(train))
    for model in ncf.ItemKNN(), ncf.Fusion():
        started = time.perf_counter()
        model.fit(train, threads=arguments.threads, progress=True)
        took = time.perf_counter() - started
        report.add(repr(model), f"NDCG@10 {ncf.evaluate(model, test)['ndcg']:.4f} in {took:.0f} s")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    report.add("Peak memory", f"{peak:.1f} GB")
    report.finish()


if __name__ == "__main__":
    main()
