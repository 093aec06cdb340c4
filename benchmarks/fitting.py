"""Fusion's fit and file against those of an earlier release, and a fit on many sessions.

python benchmarks/fitting.py --base CHECKOUT --keep FOLDER [--threads N] [retail] [ml-1m] ... [10M]

Each release fits `Fusion()` in a process of its own, after a small fit that compiles. The models
are kept as `latency.py` takes them. With --reuse, a figure that the folder has for the earlier
release is not measured again. A generated log is also tested on its next hundredth of rows.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from harness import HERE, Report, data_folder
from logs import later_file, log_in

LOGS = {
    "retail": "raw/online-retail.csv.gz",
    "ml-1m": "sequences/ml-1m.txt.gz",
    "beauty": "sequences/beauty.txt.gz",
    "diginetica": "diginetica/train.csv.gz",
    "pinterest": "paper/pinterest-37k.train.rating.gz",
}
TESTS = {"pinterest": "paper/pinterest-37k.test.rating.gz"}  # No other benchmark has its quality.
IN_ROW_ORDER = "ml-1m", "beauty", "diginetica"
TIMES, SHARE = 2, 0.25
SESSIONS, SESSION_ROWS, SESSION_ITEMS, SECONDS, GIGABYTES = 800_000, 3_000_000, 100_000, 120, 4


def fitted(checkout, model, **arguments):
    """Return the seconds, CPU seconds, peak memory and any NDCG of a fit by one checkout."""
    arguments = json.dumps(arguments | {"model": model}, default=str)
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve() / "src")}
    command = [sys.executable, HERE / "fitting_release.py", arguments]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout) | {"bytes": model.stat().st_size}


def fit_of(name, folder, threads=None):
    """Return the arguments of `fitted` for a log's name, or for the size of a generated one."""
    how = {"threads": threads, "in_row_order": name in IN_ROW_ORDER}
    if name in LOGS:
        test = TESTS.get(name)
        return how | {"log": data_folder() / LOGS[name], "test": test and data_folder() / test}
    log = log_in(folder, name)
    return how | {"log": log, "test": later_file(log)}


def against_base(name, arguments, report):
    how = fit_of(name, arguments.keep, arguments.threads)
    record = arguments.keep / f"{name}-base-{arguments.threads}.json"
    if not (arguments.reuse and record.exists()):
        theirs = fitted(arguments.base, arguments.keep / f"{name}-base.ncf", **how)
        record.write_text(json.dumps(theirs))
    theirs = json.loads(record.read_text())
    ours = fitted(HERE.parent, arguments.keep / f"{name}.ncf", **how)
    clock, what = ("cpu", "CPU time") if arguments.threads == 1 else ("seconds", "time")
    report.speed(f"{name}: the fit's {what}", ours[clock], theirs[clock], TIMES)
    share = ours["bytes"] / theirs["bytes"]
    measured = f"{ours['bytes'] / 1e6:.0f} MB against {theirs['bytes'] / 1e6:.0f}: {share:.0%}"
    report.add(f"{name}: the file", measured, f"{SHARE:.0%}", share <= SHARE)
    report.add(f"{name}: peak memory", f"{ours['peak']:.1f} GB against {theirs['peak']:.1f}")
    if "ndcg" in ours:
        report.add(f"{name}: NDCG@10", f"{ours['ndcg']:.4f} against {theirs['ndcg']:.4f}")


def write_sessions(path):
    """Each session starts at an item drawn by a power law, and wanders among the items near it."""
    random = np.random.default_rng(0)
    more = random.integers(SESSIONS, size=SESSION_ROWS - 2 * SESSIONS)
    sessions = np.sort(np.append(np.arange(2 * SESSIONS) // 2, more))
    steps = np.arange(SESSION_ROWS) - np.searchsorted(sessions, sessions)
    moves = np.cumsum(random.integers(-3, 9, SESSION_ROWS))
    firsts = (SESSION_ITEMS * random.random(SESSIONS) ** 3).astype(int)
    places = firsts[sessions] + moves - moves[np.arange(SESSION_ROWS) - steps]
    rows = {
        "session_id": sessions,
        "item_id": random.permutation(SESSION_ITEMS)[places % SESSION_ITEMS],
        "timestamp": 1_700_000_000 + 10 * sessions + 40 * steps,
    }
    pd.DataFrame(rows).to_csv(path, index=False)


def sessions(arguments, report):
    if not (log := arguments.keep / "sessions.csv").exists():
        write_sessions(log)
    ours = fitted(HERE.parent, log.with_suffix(".ncf"), log=log, threads=arguments.threads)
    measured = f"{ours['seconds']:.0f} s, {ours['cpu']:.0f} s of CPU, {ours['peak']:.1f} GB"
    is_met = ours["seconds"] <= SECONDS and ours["peak"] <= GIGABYTES
    report.add("3M rows in 800,000 sessions", measured, f"{SECONDS} s, {GIGABYTES} GB", is_met)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", default=[*LOGS, "10M", "sessions"])
    parser.add_argument("--base", type=Path, required=True, help="a checkout of the release")
    parser.add_argument("--keep", type=Path, required=True, help="a folder for logs and models")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--reuse", action="store_true")
    arguments, report = parser.parse_args(), Report()
    arguments.keep.mkdir(parents=True, exist_ok=True)
    for name in arguments.logs:
        sessions(arguments, report) if name == "sessions" else against_base(name, arguments, report)
    report.finish()


if __name__ == "__main__":
    main()
