"""An index beside the exact search, on a generated log with a million items.

python benchmarks/index.py [--keep FOLDER] [neumf] [ials]
"""

import argparse
import tempfile
from pathlib import Path

from harness import Report
from logs import log_in
from scale_jobs import median, timed

import neuralcf as ncf

MODELS = {"neumf": ncf.NeuMF(epochs=4), "ials": ncf.IALS(factors=64, epochs=4, patience=None)}
TIMES, RECALL, USERS = 20, 0.95, 500


def measure(name, model, users, report):
    def lists_and_seconds():
        lists = model.recommend(users)
        return lists, median(model.recommend, [users] * 3), median(model.recommend, users[:50])

    exact, *slow = lists_and_seconds()
    took = timed(lambda: model.build_index(RECALL, progress=False))
    report.add(f"{name}: the index", f"{model.index_} in {took:.0f} s")
    found, *quick = lists_and_seconds()
    recall = len(exact.merge(found, on=["user_id", "item_id"])) / len(exact)
    report.quality(f"{name}: recall for the timed users", [recall], [RECALL])
    for what, ours, theirs in zip((f"{USERS} users", "one user"), quick, slow, strict=True):
        report.speed(f"{name}: {what}", ours, theirs, TIMES)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--keep", type=Path, help="a folder in which the log and models are reused")
    arguments, report = parser.parse_args(), Report()
    with tempfile.TemporaryDirectory() as folder:
        log = log_in(arguments.keep or Path(folder), "20M", items=1_000_000)
        for name in arguments.models:
            if not (path := log.with_name(f"{log.stem}-{name}.ncf")).exists():
                MODELS[name].fit(log).save(path)
            model = ncf.load(path)
            users = model.user_ids_[:: len(model.user_ids_) // USERS][:USERS].tolist()
            measure(name, model, users, report)
    report.finish()


if __name__ == "__main__":
    main()
