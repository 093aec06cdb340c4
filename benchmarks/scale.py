"""Every feature through every interface, on generated logs of growing size, beside the peers.

python benchmarks/scale.py [--keep FOLDER] [--only log,neumf,...] [100k] [1M] [10M] [100M]
"""

import argparse
import json
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path

import scale_jobs as jobs
from harness import Report, peer, run_command
from logs import later_file, log_in, rows_of

from neuralcf.text import table

MOST_GROWTH = 13
MOST_GB = {("neumf", "20M"): 2, ("neumf", "100M"): 8, ("fusion", "10M"): 8}
AT_ANY_SIZE, MOST_ROWS = ("log", "neumf", "fusion"), 10_000_000


def measure(size, names, folder):
    """{(model, feature, interface or peer): seconds}, and the peak memory of `train` in GB."""
    path, found, is_huge = log_in(folder, size), {}, rows_of(size) > MOST_ROWS
    for name in names:
        if name in AT_ANY_SIZE or not is_huge:
            found |= kept(folder / f"{size}-{name}.json", jobs.measure, name, path)
    theirs = {} if is_huge else kept(folder / f"{size}-peers.json", peers, path)
    return found | {key: seconds for key, seconds in theirs.items() if key[0] in names}


def kept(path, job, *arguments):
    """A job's figures from an earlier run, or else from a fresh process."""
    if not path.exists():
        with ProcessPoolExecutor(1) as fresh:
            figures = fresh.submit(job, *arguments).result()
        path.write_text(json.dumps([[*key, value] for key, value in figures.items()]))
    return {tuple(row[:3]): row[3] for row in json.loads(path.read_text())}


def peers(path):
    als = {"factors": jobs.FITS["ials"].factors, "sweeps": jobs.FITS["ials"].epochs}
    theirs = peer("scale", path=path, later=later_file(path), sample=jobs.some_users(path), **als)
    return {
        (name, feature, who): seconds
        for name, features in theirs.items()
        for feature, (who, seconds) in features.items()
    }


def judge(results, import_torch, report):
    for size, found in results.items():
        for (name, feature, interface), value in found.items():
            what, ours = f"{size} {name}: {feature}", found.get((name, feature, "Python"))
            if interface == "GB" and (most := MOST_GB.get((name, size))):
                report.add(f"{what}, peak memory", f"{value:.2f} GB", f"{most} GB", value <= most)
            elif interface not in (*jobs.INTERFACES, "GB") and ours:
                report.speed(f"{what}, {interface}", ours, value, 1)
            elif (feature, interface) == ("recommend, one", "command"):
                report.speed(f"{what}, import torch", value, import_torch, 1)
    for (small, before), (large, after) in pairwise(results.items()):
        shared = [key for key in before if key in after and key[2] in jobs.INTERFACES]
        limit = MOST_GROWTH * rows_of(large) / rows_of(small) / 10
        over = {key: after[key] / before[key] for key in shared if after[key] > limit * before[key]}
        measured = f"{len(shared) - len(over)} of {len(shared)} timings"
        report.add(f"{small} to {large}", measured, f"within {limit:g}x", not over)
        for key, growth in over.items():
            report.add(f"{small} to {large}: {', '.join(key)}", f"{growth:.1f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=["100k", "1M", "10M"])
    parser.add_argument("--only", default=",".join(["log", *jobs.FITS]))
    parser.add_argument("--keep", type=Path, help="a folder in which logs and figures are reused")
    arguments, report, results = parser.parse_args(), Report(), {}
    with tempfile.TemporaryDirectory() as name:
        folder = arguments.keep or Path(name)
        for size in arguments.sizes:
            results[size] = measure(size, arguments.only.split(","), folder)
    keys = dict.fromkeys(key for found in results.values() for key in found)
    order = list(dict.fromkeys(key[:2] for key in keys))
    rows = [
        [*key, *(f"{found[key]:.3g}" if key in found else "" for found in results.values())]
        for key in sorted(keys, key=lambda key: order.index(key[:2]))
    ]
    print(table(["Seconds", "", "", *results], rows))
    starts = [run_command("--help")[0] for _ in range(3)]
    import_torch = min(run_command(python=["-c", "import torch"])[0] for _ in range(3))
    report.speed("--help, import torch", min(starts), import_torch, 1)
    judge(results, import_torch, report)
    report.finish()


if __name__ == "__main__":
    main()
