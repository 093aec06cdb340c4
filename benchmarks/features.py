"""The default model's features through each interface, on generated shops of growing size.

python benchmarks/features.py [--keep FOLDER] [100k] [1M] [10M]

A shop's log has views, purchases, returns and orders, and its products have titles, categories and
brands. A call is the median of several, and a command or a change to the model is timed once.
"""

import argparse
import json
import statistics
import sys
import tempfile
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import duckdb
from harness import clocked, run_command, serving
from logs import later_file, log_in
from scale_jobs import INTERFACES, some_users

import neuralcf as ncf
from neuralcf.text import table

CALLS, HISTORY, CANDIDATES, EVENTS = 15, 3, 100, 100
SECONDS_OF_CALLS = 5
WITH_EVENTS = """
SELECT *, user_id || '-' || (timestamp // 2000000) AS order_id,
    CASE WHEN hash(timestamp, item_id) % 50 = 0 THEN 'return'
         WHEN hash(timestamp, item_id) % 50 < 20 THEN 'purchase' ELSE 'view' END AS event
FROM log
"""
PRODUCTS = """
SELECT item_id, 'c' || hash(item_id) % 8 AS category, 'b' || hash(item_id, 1) % 200 AS brand,
    list_aggregate([hash(item_id, n) % (30 * n * n) || 'w' for n in range(1, 7)], 'string_agg', ' ')
    AS title
FROM (SELECT DISTINCT item_id FROM log) ORDER BY item_id
"""


def median(work, inputs):
    """The median seconds of a call, on as many of the inputs as there is time for."""
    times = []
    for one in inputs:
        if sum(times) < SECONDS_OF_CALLS:
            times.append(clocked(partial(work, one)))
    return statistics.median(times)


def shop_in(folder, size):
    """The log, beside which are its later rows, and the products' table."""
    plain = log_in(folder, size)
    path, products = folder / f"{size}-shop.csv", folder / f"{size}-products.csv"
    queries = (
        (plain, WITH_EVENTS, path),
        (later_file(plain), WITH_EVENTS, later_file(path)),
        (plain, PRODUCTS, products),
    )
    for source, query, target in queries:
        if not target.exists():
            duckdb.read_csv(source).query("log", query).write_csv(str(target))
    return path, products


def questions(user, items):
    """For each question, its keywords in Python, its command, and its route and body over HTTP."""
    item, history = items[0], items[:HISTORY]
    rules = {"where": "category=c1", "max_per": {"brand": 2}, "diversity": 0.3}

    def list_with(flags, **options):
        return (
            lambda model: model.recommend(user, **options),
            ["recommend", "--user", user, *flags.split()],
            ("/recommend", {"user": user, **options}),
        )

    return {
        "A list": list_with(""),
        "With new events": list_with(f"--history {','.join(history)}", history=history),
        "For the period": list_with("--horizon period", horizon="period"),
        "With rules": list_with("--where category=c1 --max-per brand=2 --diversity 0.3", **rules),
        "With reasons": list_with("--explain", explain=3),
        "Buy again": list_with("--only-seen", only_seen=True),
        "Bought together": (
            lambda model: model.similar_items(item, by="basket"),
            ["similar", "--item", item, "--by", "basket"],
            ("/similar", {"item": item, "by": "basket"}),
        ),
        "Trending": (lambda model: model.trending(), ["trending"], ("/trending", {})),
        "Rerank": (
            lambda model: model.rerank(user, items),
            ["rerank", "--user", user, "--items", ",".join(items)],
            ("/rerank", {"user": user, "items": items}),
        ),
        "An audience": (
            lambda model: model.recommend_users(item, k=100),
            ["audience", "--item", item, "-k", 100],
            ("/audience", {"item": item, "k": 100}),
        ),
    }


def measure(folder, size, note):
    path, products = shop_in(folder, size)
    saved, copy, store = (folder / f"{size}-shop{end}" for end in (".ncf", "-copy.ncf", ".db"))
    note("Read", "Python", clocked(partial(ncf.read, path)))
    took, peak = run_command("train", path, "-o", saved, "--item-features", products, "--quiet")
    note("Train", "command", took)
    print(f"{size}: {peak:.1f} GB, a file of {saved.stat().st_size / 1e6:.0f} MB", file=sys.stderr)
    note("Set the catalogue", "command", run_command("catalog", saved, products)[0])

    model, users = ncf.load(saved), some_users(path)
    items = model.trending(k=CANDIDATES + CALLS)["item_id"].tolist()
    asked = [questions(users[n], items[n : n + CANDIDATES]) for n in range(CALLS)]
    for name, (_, (command, *options), _) in asked[0].items():
        note(name, "Python", median(lambda one, name=name: one[name][0](model), asked))
        note(name, "command", run_command(command, saved, *options)[0])

    for old in folder.glob(f"{store.name}*"):
        old.unlink()
    with serving("neuralcf", "serve", saved, "--events", f"sqlite:///{store}") as url:
        connection = HTTPConnection(urlsplit(url).netloc)

        def post(request):
            route, body = request
            connection.request(
                "POST", route, json.dumps(body), {"Content-Type": "application/json"}
            )
            response = connection.getresponse()
            assert (text := response.read()) and response.status < 300, text

        for name in asked[0]:
            note(name, "HTTP", median(post, [one[name][2] for one in asked]))
        events = [{"user_id": user, "item_id": items[0], "event": "view"} for user in users]
        note(
            "An event",
            "HTTP",
            median(post, [("/events", {"events": [e]}) for e in events[:EVENTS]]),
        )

    changes = {
        "Set the catalogue": partial(model.set_catalog, products),
        "Update with 1% more rows": partial(model.partial_fit, later_file(path), progress=False),
        "Forget a user": partial(model.forget, users=users[:1]),
    }
    for name, change in changes.items():
        note(name, "Python", clocked(change))
    commands = {
        "Update with 1% more rows": ["update", saved, later_file(path), "--quiet"],
        "Update from stored events": ["update", saved, "--events", f"sqlite:///{store}", "--quiet"],
        "Forget a user": ["forget", saved, "--user", users[0]],
    }
    for name, command in commands.items():
        note(name, "command", run_command(*command, "-o", copy)[0])
        copy.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=["100k", "1M", "10M"])
    parser.add_argument("--keep", type=Path, help="a folder in which logs are reused")
    arguments, found = parser.parse_args(), {}

    def note(size, feature, interface, seconds):
        print(size, feature, interface, f"{seconds:.4f}", file=sys.stderr, flush=True)
        found.setdefault(feature, {})[interface, size] = seconds

    with tempfile.TemporaryDirectory() as name:
        folder = arguments.keep or Path(name)
        measure(folder, "60k", lambda *_: None)  # This compiles.
        for size in arguments.sizes:
            measure(folder, size, partial(note, size))
    rows = [
        [feature, interface, *(f"{times[interface, size]:.3g}" for size in arguments.sizes)]
        for feature, times in found.items()
        for interface in INTERFACES
        if (interface, arguments.sizes[0]) in times
    ]
    print(table(["Seconds", "", *arguments.sizes], rows))


if __name__ == "__main__":
    main()
