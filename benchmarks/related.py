"""FM, DeepFM, NFM, AFM, NGCF and LightGCN beside RecBole's, and LightGCN's curve on Gowalla.

python benchmarks/related.py [--epochs 30] [--graph-epochs 12] [FM] ... [LightGCN] [gowalla]

Times are of training alone, on both sides. RecBole's figure is its best on the test rows.
"""

import argparse
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from fusion import open_split
from harness import Report, peer

import neuralcf as ncf

NAMES = ["FM", "DeepFM", "NFM", "AFM", "NGCF", "LightGCN"]
OVER_POPULARITY, SPEED_UP = 1.25, 2
# Each step covers the whole graph, so its default of 2,048 rows takes several times as long.
RECBOLE_ON_GRAPHS = {"train_batch_size": 16_384, "learning_rate": 0.01}
GOWALLA_EPOCHS, GOWALLA_BATCH, GOWALLA_RATE, GOWALLA_MARGIN = 4, 16_384, 0.01, 0.003


class ReachedError(Exception):
    pass


@contextmanager
def as_files(train, test):
    with tempfile.TemporaryDirectory() as folder:
        paths = {side: Path(folder, side) for side in ("train", "test")}
        for path, rows in zip(paths.values(), (train, test), strict=True):
            rows.to_pandas().iloc[:, :2].to_csv(path, sep="\t", header=False, index=False)
        yield paths


def curve_of(model, train, test, k=10, until=1.0):
    """[epoch, training seconds, recall, NDCG] after each epoch, until the NDCG is reached."""
    curve, started = [], time.perf_counter()

    def check(record, so_far):
        nonlocal started
        paused, result = time.perf_counter(), ncf.evaluate(so_far, test, k)
        curve.append([record["epoch"], paused - started, result["recall"], result["ndcg"]])
        started += time.perf_counter() - paused
        if result["ndcg"] >= until:
            raise ReachedError

    with suppress(ReachedError):
        model.fit(train, progress=False, on_epoch=check)
    return curve


def beside_recbole(name, epochs, report):
    (train, test, _), kind = open_split("movies"), getattr(ncf, name)
    floor = OVER_POPULARITY * ncf.evaluate(ncf.Popularity().fit(train), test)["ndcg"]
    started = time.perf_counter()
    model = kind().fit(train, progress=False)
    took, result = time.perf_counter() - started, ncf.evaluate(model, test)
    report.quality(
        f"{name}() in {took:.0f} s: HR, NDCG", (result["hr"], result["ndcg"]), (0, floor)
    )

    settings = RECBOLE_ON_GRAPHS if "GC" in name else {}
    checks = [epochs * n // 3 for n in (1, 2, 3)]
    with as_files(train, test) as paths:
        theirs = peer("recbole_curve", model=name, k=10, checks=checks, settings=settings, **paths)
    epoch, seconds, hr, ndcg = max(theirs, key=lambda row: row[3])
    report.add(f"RecBole's {name}, epoch {epoch} of {epochs}", f"{hr:.4f} / {ndcg:.4f}")
    ours = curve_of(
        kind(patience=None, epochs=2 * model.chosen_["best_epoch"]), train, test, 10, ndcg
    )
    if ours[-1][3] >= ndcg:
        report.speed(f"{name}: to RecBole's NDCG", ours[-1][1], seconds, SPEED_UP)
    else:
        report.add(
            f"{name}: to RecBole's NDCG", f"not in {ours[-1][1]:.0f} s", f"{SPEED_UP}x", False
        )


def gowalla(report):
    """The paper's network and L2, and RecBole's start, with larger steps on both sides."""
    train, test, _ = open_split("gowalla")
    settings = {"n_layers": 3, "reg_weight": 1e-4, "require_pow": True}
    settings |= {"train_batch_size": GOWALLA_BATCH, "learning_rate": GOWALLA_RATE}
    checks = list(range(1, GOWALLA_EPOCHS + 1))
    with as_files(train, test) as paths:
        theirs = peer(
            "recbole_curve", model="LightGCN", k=20, checks=checks, settings=settings, **paths
        )
    model = ncf.LightGCN(
        batch_size=2 * GOWALLA_BATCH,  # A triple is two scored rows.
        learning_rate=GOWALLA_RATE,
        spread=0.0076,
        averaging=0,
        epochs=GOWALLA_EPOCHS,
        patience=None,
    )
    ours = curve_of(model, train, test, 20)
    for (epoch, _, *mine), (_, _, *other) in zip(ours, theirs, strict=True):
        close = all(abs(a - b) <= GOWALLA_MARGIN for a, b in zip(mine, other, strict=True))
        measured, wanted = ("{:.4f} / {:.4f}".format(*pair) for pair in (mine, other))
        report.add(f"Gowalla, epoch {epoch}: recall@20, NDCG@20", measured, wanted, close)
    report.speed("Gowalla: those epochs", ours[-1][1], theirs[-1][1], SPEED_UP)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*NAMES, "gowalla"])
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--graph-epochs", type=int, default=12)
    arguments, report = parser.parse_args(), Report()
    for name in arguments.names:
        if name == "gowalla":
            gowalla(report)
        else:
            beside_recbole(
                name, arguments.graph_epochs if "GC" in name else arguments.epochs, report
            )
    report.finish()


if __name__ == "__main__":
    main()
