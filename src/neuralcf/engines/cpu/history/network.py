"""The history network's layers, forward and backward, and its scorer.

The layers are wide and the batches long, so NumPy's products are as quick as any here.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import Codes, Floats, Weights
from neuralcf.engines.cpu.neighbours.scoring import recency
from neuralcf.engines.cpu.ranking.embeddings import EmbeddingScorer
from neuralcf.engines.cpu.simd.matrices import product
from neuralcf.engines.cpu.sparse import mix_rows
from neuralcf.engines.history import NORM_EPSILON, HistoryNetwork
from neuralcf.timeline import Histories, Timeline


class Trace(NamedTuple):
    """What the layers worked out, on the way from the running sums to the query."""

    sums: Floats
    inverse_spread: Floats
    normed: Floats
    hidden: Floats
    queries: Floats


def forward(w: Weights, sums: Floats, times: Callable[[Floats, Floats], Floats]) -> Trace:
    normed = times(sums, w["mix_weight"])
    normed += w["mix_bias"]
    normed -= _row_means(normed)
    inverse_spread = 1 / np.sqrt(_row_means(normed, normed) + np.float32(NORM_EPSILON))
    normed *= inverse_spread
    hidden = times(normed, w["up_weight"])
    hidden += w["up_bias"]
    np.maximum(hidden, 0, out=hidden)
    queries = times(hidden, w["down_weight"])
    queries += normed
    queries += w["down_bias"]
    return Trace(sums, inverse_spread, normed, hidden, queries)


def backward(w: Weights, trace: Trace, deltas: Floats, gradients: Weights) -> Floats:
    """From the queries' gradients, fill in the weights' and return those of the sums."""

    def through(layer: str, inputs: Floats, deltas: Floats) -> Floats:
        np.matmul(inputs.T, deltas, out=gradients[f"{layer}_weight"])
        np.matmul(np.ones(len(deltas), np.float32), deltas, out=gradients[f"{layer}_bias"])
        return np.asarray(deltas @ w[f"{layer}_weight"].T)

    hidden = through("down", trace.hidden, deltas)
    hidden *= trace.hidden > 0
    deltas += through("up", trace.normed, hidden)
    deltas -= _row_means(deltas) + trace.normed * _row_means(deltas, trace.normed)
    deltas *= trace.inverse_spread
    return through("mix", trace.sums, deltas)


def _row_means(*factors: Floats) -> Floats:
    """Of the factors' product. `einsum` is several times quicker than `mean` on short rows."""
    sums = np.einsum(",".join(["ij"] * len(factors)) + "->i", *factors)
    return np.asarray(sums[:, None] / np.float32(factors[0].shape[1]))


class HistoryScorer(EmbeddingScorer):
    """Works out a user's vector from the history when it is asked for."""

    def __init__(self, network: HistoryNetwork, weights: Weights, timeline: Timeline) -> None:
        self.network, self.weights, self.timeline = network, weights, timeline
        outputs = weights["output_embeddings"]
        super().__init__(outputs[:0], outputs)

    def for_cold_start(self, guests: Histories) -> "HistoryScorer":
        return self.but(timeline=guests.timeline)

    def user_rows(self, users: Codes) -> Floats:
        timeline, sums = self.timeline.take(users), []
        counts = np.maximum(timeline.lists.lengths, 1)[:, None]
        for decay in self.network.decays:
            squares = counts if decay == 1 else (1 - decay ** (2 * counts)) / (1 - decay**2)
            weighted = recency(decay, timeline)
            sums.append(mix_rows(weighted, self.weights["input_embeddings"]) / np.sqrt(squares))
        trace = forward(self.weights, np.hstack(sums, dtype=np.float32), product)
        return np.ascontiguousarray(trace.queries)
