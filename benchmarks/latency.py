"""Fusion's answers against those of an earlier release, in one run. `http` needs wrk.

python benchmarks/latency.py --base CHECKOUT --keep FOLDER [--only calls|http] [retail] [ml-1m] ...

Each release answers from its own `Fusion()` of the same log, FOLDER/LOG-base.ncf and
FOLDER/LOG.ncf. A missing file is trained and kept. Both are asked about the same random users, one
call at a time on one thread. A history is at most 20 of a user's items.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from fitting import LOGS, fit_of, fitted
from harness import HERE, Report, serving
from serving import load

import neuralcf as ncf

CALLS = {
    "user": ("one known user", 1.5),
    "history": ("one history", 4),
    "reasons": ("one list with reasons", 5),
}
HTTP_TIMES = 2
SERVED_USERS, CALLED_USERS, EXPLAINED_USERS, HISTORY_LENGTH = 3000, 200, 30, 20
# `users` comes before this.
REQUESTS = """
local requests = {}
function init()
  for n, user in ipairs(users) do requests[n] = wrk.format("GET", "/recommend?user=" .. user) end
end
function request() return requests[math.random(#users)] end
"""


class Release:
    """A checkout of the package, with its model of one log."""

    def __init__(self, checkout, model, folder):
        self.checkout = checkout
        self.environment = {"PYTHONPATH": str(checkout.resolve() / "src")}
        self.model = model.resolve()
        self.folder = folder

    def time_calls(self, **arguments):
        """Return the figures of `latency_release.py`."""
        path = self.folder / "arguments.json"
        path.write_text(json.dumps(arguments | {"model": str(self.model)}))
        command = [sys.executable, HERE / "latency_release.py", path]
        environment = os.environ | self.environment | {"OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout)

    def requests_a_second(self, users, seconds):
        script = f"local users = {{{json.dumps(users)[1:-1]}}}{REQUESTS}"
        with (
            patch.dict(os.environ, self.environment),
            serving("neuralcf", "serve", self.model) as url,
        ):
            result = load(url, seconds, self.folder, requests=script)
        if result["failed"]:
            sys.exit(f"{result['failed']} requests failed")
        return result["rate"]


def sample(old, new):
    """Some users whom both models know, and for each a history of items that both know."""
    random, known, items = np.random.default_rng(0), set(old.user_ids_), set(old.item_ids_)
    users = [user for user in random.permutation(new.user_ids_).tolist() if user in known]
    histories = [
        [item for item in random.permutation(new.seen(user)).tolist() if item in items]
        for user in users[:CALLED_USERS]
    ]
    return {"users": users[:SERVED_USERS], "histories": [one[:HISTORY_LENGTH] for one in histories]}


def measure(name, arguments, folder, report):
    base = Release(arguments.base, arguments.keep / f"{name}-base.ncf", folder)
    ours = Release(HERE.parent, arguments.keep / f"{name}.ncf", folder)
    for release in base, ours:
        if not release.model.exists():
            fitted(release.checkout, release.model, **fit_of(name, arguments.keep))
    asked = sample(ncf.load(base.model), ncf.load(ours.model))
    if arguments.only != "http":
        called = {key: values[:CALLED_USERS] for key, values in asked.items()}
        old, new = (one.time_calls(**called, explained=EXPLAINED_USERS) for one in (base, ours))
        for call, (what, times) in CALLS.items():
            ratio = old[call] / new[call]
            measured = f"{1000 * new[call]:.2f} ms against {1000 * old[call]:.2f} ms: {ratio:.1f}x"
            report.add(f"{name}: {what}", measured, f"{times}x", ratio >= times)
    if arguments.only != "calls":
        old, new = (
            one.requests_a_second(asked["users"], arguments.seconds) for one in (base, ours)
        )
        measured = f"{new:,.0f} against {old:,.0f}: {new / old:.1f}x"
        report.add(
            f"{name}: requests a second", measured, f"{HTTP_TIMES}x", new >= HTTP_TIMES * old
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", default=list(LOGS), help=", ".join(LOGS))
    parser.add_argument("--base", type=Path, required=True, help="a checkout of the old release")
    parser.add_argument("--keep", type=Path, required=True, help="the folder of the models")
    parser.add_argument("--only", choices=["calls", "http"])
    parser.add_argument("--seconds", type=int, default=5, help="of load on each server")
    arguments, report = parser.parse_args(), Report()
    if unknown := set(arguments.logs) - set(LOGS):
        parser.error(f"there is no {min(unknown)}: choose from {', '.join(LOGS)}")
    arguments.keep.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.logs:
            measure(name, arguments, Path(folder), report)
    report.finish()


if __name__ == "__main__":
    main()
