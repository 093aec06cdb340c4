"""The peers' side of each benchmark. It runs in an environment of its own, without neuralcf.

Each job prints one JSON value. Where a setting changes a peer's speed, the job tries each value
briefly and times the fastest.
"""

import json
import os
import sys
import time
from itertools import islice, pairwise, product

import numpy as np
import pandas as pd

CORES = len(os.sched_getaffinity(0))
ROWS_A_STEP, NEGATIVES = 256, 4


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def read_pairs(path):
    return pd.read_csv(path, sep="\t", usecols=[0, 1], names=["user", "item"])


def use_fastest_threads(trial):
    import torch

    def trial_with(threads):
        torch.set_num_threads(threads)
        return min(timed(trial) for _ in range(2))

    torch.set_num_threads(min({1, CORES}, key=trial_with))


def torch_epoch(path, factors, layers):
    """Seconds for an epoch of a plain PyTorch loop with fused Adam and vectorised sampling."""
    import torch
    from torch import nn

    users, items = (torch.tensor(column.to_numpy()) for _, column in read_pairs(path).items())
    n_users, n_items = int(users.max()) + 1, int(items.max()) + 1
    seen = torch.zeros(n_users, n_items, dtype=torch.bool)
    seen[users, items] = True
    # One table a side for both branches, which is quicker than two.
    user_table, item_table = (nn.Embedding(n, factors + layers[0] // 2) for n in (n_users, n_items))
    tower = nn.Sequential(*(m for s in pairwise(layers) for m in (nn.Linear(*s), nn.ReLU())))
    output = nn.Linear(factors + layers[-1], 1)
    for table in user_table, item_table:
        nn.init.normal_(table.weight, std=0.01)
    network = nn.ModuleList([user_table, item_table, tower, output])
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    torch.set_flush_denormal(True)

    def sample():
        owners = users.repeat(NEGATIVES)
        negatives, clashes = torch.empty_like(owners), torch.arange(len(owners))
        while len(clashes):
            negatives[clashes] = torch.randint(n_items, clashes.shape)
            clashes = clashes[seen[owners[clashes], negatives[clashes]]]
        labels = torch.cat([torch.ones(len(users)), torch.zeros(len(owners))])
        order = torch.randperm(len(labels))
        columns = torch.cat([users, owners]), torch.cat([items, negatives]), labels
        return zip(*(column[order].split(ROWS_A_STEP) for column in columns), strict=True)

    def train(batches):
        for batch_users, batch_items, labels in batches:
            p, q = user_table(batch_users), item_table(batch_items)
            top = tower(torch.cat([p[:, factors:], q[:, factors:]], 1))
            scores = output(torch.cat([p[:, :factors] * q[:, :factors], top], 1)).squeeze(1)
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(scores, labels).backward()
            optimizer.step()

    trial = list(islice(sample(), 200))
    use_fastest_threads(lambda: train(trial))
    return timed(lambda: train(sample()))


def cornac_top_ten(path):
    """Seconds for Cornac's NeuMF to give every user's top 10 unseen items, one user at a time."""
    from cornac.data import Dataset
    from cornac.models import NeuMF

    rows = Dataset.from_uir([(str(u), str(i), 1.0) for u, i in read_pairs(path).to_numpy()])
    # Training does not change the cost of scoring.
    model = NeuMF(num_epochs=0, backend="pytorch", verbose=False).fit(rows)

    def recommend(users):
        return [model.recommend(user, 10, remove_seen=True, train_set=rows) for user in users]

    def rank(users):
        """The same lists, by the quickest route that Cornac offers."""
        for user in map(rows.uid_map.get, users):
            scores = model.score(user)
            scores[rows.csr_matrix.indices[slice(*rows.csr_matrix.indptr[user : user + 2])]] = -1
            best = np.argpartition(-scores, 10)[:10]
            yield best[np.argsort(-scores[best])]

    users = list(rows.uid_map)
    use_fastest_threads(lambda: recommend(users[:200]))
    return {"recommend": timed(lambda: recommend(users)), "score": timed(lambda: list(rank(users)))}


def as_matrix(users, items, shape=None):
    from scipy.sparse import csr_matrix

    matrix = csr_matrix((np.ones(len(users), np.float32), (users, items)), shape)
    matrix.data[:] = 1
    return matrix


def implicit_knn(path, k):
    from implicit.nearest_neighbours import BM25Recommender

    matrix = as_matrix(*read_pairs(path).to_numpy().T)
    return min(timed(lambda: BM25Recommender(K=k).fit(matrix, False)) for _ in range(3))


def fitted_als(matrix, **settings):
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):  # As implicit advises.
        model = AlternatingLeastSquares(**settings, random_state=0)
        model.fit(matrix, show_progress=False)
    return model


def implicit_als(path, factors, sweeps):
    matrix = as_matrix(*read_pairs(path).to_numpy().T)
    return min(timed(lambda: fitted_als(matrix, factors=factors, iterations=sweeps)) for _ in "12")


def implicit_tuned(train, test):
    """The best NDCG@10 of a grid: of new items, and with seen ones. Unknown ids are misses."""
    train, test = (pd.read_csv(path, dtype=str) for path in (train, test))
    (users, items), codes = zip(
        *(
            pd.factorize(pd.concat([train[name], test[name]]))[::-1]
            for name in ("user_id", "item_id")
        ),
        strict=True,
    )
    shape, cut = (len(users), len(items)), len(train)
    seen, wanted = (
        as_matrix(*(c[part] for c in codes), shape) for part in (np.s_[:cut], np.s_[cut:])
    )
    seen_marks, wanted = seen.toarray() > 0, wanted.toarray() > 0
    discounts = 1 / np.log2(np.arange(2, 12))

    def ndcg(scores, relevant):
        hits = (
            np.take_along_axis(relevant, np.argsort(-scores)[:, :10], 1)
            & seen_marks.any(1)[:, None]
        )
        counts = np.minimum(relevant.sum(1), 10)
        return np.mean((hits @ discounts / np.cumsum(discounts)[counts - 1])[counts > 0])

    results = []
    for factors, alpha, l2 in product((32, 128), (1, 3, 10), (1, 20, 100)):
        model = fitted_als(seen, factors=factors, alpha=alpha, regularization=l2, iterations=10)
        scores = np.where(seen_marks.any(0), model.user_factors @ model.item_factors.T, -np.inf)
        new = ndcg(np.where(seen_marks, -np.inf, scores), wanted & ~seen_marks)
        results.append((new, ndcg(scores, wanted)))
    return np.max(results, axis=0).tolist()


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
