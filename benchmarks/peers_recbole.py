"""RecBole's side of the benchmarks. Like peers.py, it runs in the peers' own environment."""

import json
import os
import sys
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
from peers import NEGATIVES, ROWS_A_STEP, read_pairs, timed, use_fastest_threads
from scipy.sparse import dok_matrix

# RecBole still uses these, which NumPy and SciPy have dropped.
for old, new in {"float": float, "float_": float, "complex_": complex, "unicode_": str}.items():
    setattr(np, old, new)
dok_matrix._update = lambda self, entries: self._dict.update(entries)


def prepared(model, pairs, settings):
    """A trainer, and its batches of all the pairs."""
    from recbole.config import Config
    from recbole.data import create_dataset, data_preparation
    from recbole.trainer import Trainer
    from recbole.utils import get_model, init_seed

    Path("log").mkdir()
    columns = ["user_id:token", "item_id:token"]
    pairs.set_axis(columns, axis=1).to_csv("log/log.inter", sep="\t", index=False)
    settings = {
        "data_path": str(Path.cwd()),
        "load_col": {"inter": ["user_id", "item_id"]},
        "eval_args": {
            "split": {"RS": [1, 0, 0]},
            "order": "RO",
            "group_by": "none",
            "mode": "full",
        },
        "metrics": ["NDCG"],
        "valid_metric": "NDCG@10",
        "train_neg_sample_args": {"distribution": "uniform", "sample_num": 1},
        "use_gpu": False,
    } | settings
    config = Config(model=model, dataset="log", config_dict=settings)
    init_seed(0, False)
    batches, _, _ = data_preparation(config, create_dataset(config))
    return Trainer(config, get_model(model)(config, batches.dataset)), batches


def recbole_epoch(path):
    """Seconds for an epoch of RecBole's NeuMF at the paper's size, without dropout."""
    settings = {
        "mf_embedding_size": 8,
        "mlp_embedding_size": 32,
        "mlp_hidden_size": [32, 16, 8],
        "dropout_prob": 0.0,
        "train_batch_size": ROWS_A_STEP,
        "train_neg_sample_args": {"distribution": "uniform", "sample_num": NEGATIVES},
    }
    trainer, batches = prepared("NeuMF", read_pairs(path), settings)
    use_fastest_threads(lambda: trainer._train_epoch(islice(batches, 300), 0))
    return timed(lambda: trainer._train_epoch(batches, 0))


def recbole_curve(model, train, test, k, checks, settings):
    """[epoch, training seconds, recall, NDCG] after each epoch of `checks`, over the catalogue."""
    trainer, batches = prepared(model, read_pairs(train), settings)
    curve, seconds = [], 0.0
    for epoch in range(1, max(checks) + 1):
        seconds += timed(lambda: trainer._train_epoch(batches, 0))
        if epoch in checks:
            curve.append([epoch, seconds, *figures(trainer.model, batches.dataset, test, k)])
    return curve


def figures(model, dataset, test, k):
    """As neuralcf's `evaluate` has them: seen items are left out, and unknown ones are misses."""
    import torch
    from recbole.data.interaction import Interaction

    users, items = (dataset.field2token_id[f"{side}_id"] for side in ("user", "item"))
    wanted = read_pairs(test).astype(str).groupby("user")["item"].agg(list)
    seen, catalogue = dataset.inter_matrix("csr"), torch.arange(dataset.item_num)
    discounts, rows = 1 / np.log2(np.arange(2, k + 2)), []
    model.eval()
    with torch.no_grad():
        for user, targets in zip(map(users.get, wanted.index), wanted, strict=True):
            if hasattr(model, "restore_user_e"):
                scores = model.full_sort_predict(Interaction({"user_id": torch.tensor([user])}))
            else:
                pairs = {"user_id": torch.full_like(catalogue, user), "item_id": catalogue}
                scores = model.predict(Interaction(pairs))
            scores[seen.indices[seen.indptr[user] : seen.indptr[user + 1]]] = scores[0] = -np.inf
            hits = np.isin(scores.topk(k).indices, [items.get(item, -1) for item in targets])
            rows.append(
                (hits.sum() / len(targets), hits @ discounts / discounts[: len(targets)].sum())
            )
    return np.mean(rows, axis=0).tolist()


if __name__ == "__main__":
    job, arguments = globals()[sys.argv[1]], json.loads(sys.argv[2])
    del sys.argv[1:]  # RecBole would read them.
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print(json.dumps(job(**arguments)))
