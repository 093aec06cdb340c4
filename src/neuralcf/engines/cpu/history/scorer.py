"""Scoring with the history network."""

import numpy as np

from neuralcf.arrays import Array, Codes, Floats, Offsets, Weights
from neuralcf.engines.cpu.compiling import kernel
from neuralcf.engines.cpu.history.layers import BLOCK, Activations, Layers, forward, sum_scale
from neuralcf.engines.cpu.neighbours.weighting import Weighted, Weighting, rule_table, weigh
from neuralcf.engines.cpu.ranking.embeddings import EmbeddingScorer
from neuralcf.engines.cpu.simd.matrices import add_scaled, clear, copy
from neuralcf.engines.cpu.simd.memory import address
from neuralcf.engines.history import HistoryNetwork
from neuralcf.engines.scorer import Continuation
from neuralcf.timeline import Histories, Timeline


class HistoryScorer(EmbeddingScorer):
    """Scores with the history network, computing each user's vector when it is asked for."""

    def __init__(self, network: HistoryNetwork, weights: Weights, timeline: Timeline) -> None:
        self.rules = rule_table([Weighting(decay) for decay in network.decays])
        self.inputs = np.ascontiguousarray(weights["input_embeddings"], np.float32)
        self.layers = Layers._make(
            np.vstack([weights[f"{name}_weight"], weights[f"{name}_bias"]], dtype=np.float32)
            for name in Layers._fields
        )
        self.timeline = timeline
        outputs = weights["output_embeddings"]
        super().__init__(outputs[:0], outputs)

    def for_cold_start(self, histories: Histories) -> "HistoryScorer":
        return self.replace(timeline=histories.timeline)

    def continued(self, continuation: Continuation) -> "HistoryScorer":
        return self.for_cold_start(continuation.after)

    def user_rows(self, users: Codes) -> Floats:
        n_items, width = self.inputs.shape
        weighted = weigh(self.timeline, users, self.rules, n_items)
        rows = min(len(users), BLOCK)
        sums = np.empty((rows, len(self.rules) * width), np.float32)
        queries = np.empty((len(users), width), np.float32)
        histories = weighted, self.timeline.lists.indptr, users
        values = Activations.of(self.layers, rows)
        _queries(self.layers, self.inputs, self.rules, *histories, sums, values, queries)
        return queries


@kernel
def _queries(
    layers: Layers,
    embeddings: Floats,
    rules: Array,
    weighted: Weighted,
    indptr: Offsets,
    users: Codes,
    sums: Floats,
    values: Activations,
    queries: Floats,
) -> None:
    width = queries.shape[1]
    for first in range(0, len(users), BLOCK):
        rows = min(BLOCK, len(users) - first)
        for row in range(rows):
            user = first + row
            count = max(indptr[users[user] + 1] - indptr[users[user]], 1)
            for rule in range(len(rules)):
                scale = sum_scale(np.float32(rules[rule, 0]), count)
                own = address(sums[row]) + rule * width
                clear(own, width)
                for at in range(weighted.indptr[rule, user], weighted.indptr[rule, user + 1]):
                    embedding = address(embeddings[weighted.items[rule, at]])
                    add_scaled(own, embedding, scale * weighted.values[rule, at], width)
        forward(layers, address(sums), rows, values)
        copy(address(queries[first]), address(values.queries), rows * width)
