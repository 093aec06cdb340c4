"""Models at their published settings on the paper's ML-1M split, beside the published figures.

python benchmarks/published.py [--threads N] [--seed N] [ease] [ials] [itemknn] [mf] [neumf]
"""

import argparse
import time

from harness import Report, paper_file

import neuralcf as ncf

# Rendle et al.'s one-row SGD at rate 0.002, in batches whose gradients are summed.
RENDLE = {"optimizer": "sgd", "batch_size": 256, "learning_rate": 0.002 * 256, "l2": 0.005}
MODELS = {
    "ease": (ncf.EASE(l2=1320), (0.7192, 0.4494), 0.005),
    "ials": (
        ncf.IALS(factors=192, l2=0.007, unobserved_weight=0.3, epochs=12, patience=None),
        (0.7310, 0.4521),
        0.005,
    ),
    "itemknn": (ncf.ItemKNN(neighbours=111, shrink=298), (0.6694, 0.3979), None),
    "mf": (
        ncf.MF(
            factors=192,
            negatives=8,
            unseen_negatives=False,
            spread=0.1,
            epochs=256,
            patience=None,
            averaging=0,
            **RENDLE,
        ),
        (0.7294, 0.4523),
        0.005,
    ),
    "neumf": (ncf.NeuMF(factors=64, layers=(256, 128, 64), pretrain=True), (0.709, 0.435), 0),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seed", type=int, default=0)
    arguments, report = parser.parse_args(), Report()
    train, test = ncf.read(paper_file("train.rating")), ncf.read(paper_file("test.rating"))
    for name in arguments.names:
        (model, published, margin), started = MODELS[name], time.perf_counter()
        model.set_params(random_state=arguments.seed).fit(train, threads=arguments.threads)
        what = f"{name}, fitted in {time.perf_counter() - started:.0f} s"
        result = ncf.evaluate(model, test, negatives=paper_file("test.negative"))
        figures = result["hr"], result["ndcg"]
        if margin is None:
            report.add(what, "{:.4f} / {:.4f}".format(*figures), "{} / {}".format(*published))
        else:
            report.quality(what, figures, [figure - margin for figure in published])
    report.finish()


if __name__ == "__main__":
    main()
