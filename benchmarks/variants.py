"""On the paper's ML-1M split: each variant's epoch, and the baselines' fits beside implicit."""

from harness import Report, epoch_seconds, paper_file, peer, seconds

import neuralcf as ncf

TRAIN = paper_file("train.rating")
VARIANTS = [
    {"activation": "tanh"},
    {"activation": "sigmoid"},
    {"output": "probit"},
    {"loss": "squared"},
    {"loss": "bpr"},
    {"loss": "bpr", "output": "probit"},
    {"optimizer": "adagrad"},
    {"optimizer": "rmsprop"},
    {"optimizer": "sgd"},
    {"l2": 0.001, "layer_l2": 0.0001},
    {"dropout": 0.2},
    {"shared": True, "factors": 32},
    {"layers": (64,)},
]


def main():
    report, events = Report(), ncf.read(TRAIN)

    def per_row(model):
        rows = 2 * model.negatives if model.loss == "bpr" else 1 + model.negatives
        return epoch_seconds(model, events, epochs=1) / rows

    for settings in VARIANTS:
        ratio = per_row(ncf.NeuMF(**settings)) / per_row(ncf.NeuMF())
        report.add(f"A scored row with {settings}", f"{ratio:.2f}x the plain", "1.5x", ratio <= 1.5)

    ours = seconds(lambda: ncf.ItemKNN(neighbours=100).fit(events, progress=False), 3)
    report.speed("ItemKNN, 100 neighbours", ours, peer("implicit_knn", path=TRAIN, k=100), 1)
    for factors in 64, 192:
        model = ncf.IALS(factors=factors, l2=0.007, unobserved_weight=0.3, patience=None)
        ours = seconds(lambda model=model: model.fit(events, progress=False), 1)
        theirs = peer("implicit_als", path=TRAIN, factors=factors, sweeps=model.epochs)
        report.speed(f"iALS, {factors} factors, {model.epochs} sweeps", ours, theirs, 1)
    report.finish()


if __name__ == "__main__":
    main()
