"""Turning a network's weights into the user and item vectors of an `EmbeddingScorer`.

Biases are part of the dot product: a user has `[factors, bias, 1]` and an item
`[factors, 1, bias]`. The tower's first layer is split into the user's half and the item's, and each
is worked out once.
"""

import numpy as np

from neuralcf.arrays import Floats, Weights
from neuralcf.engines.cpu.ranking.embeddings import EmbeddingScorer, Head
from neuralcf.engines.cpu.simd.matrices import product
from neuralcf.engines.cpu.simd.memory import aligned, padded
from neuralcf.engines.cpu.simd.vector import WIDTH
from neuralcf.engines.cpu.threads import spans
from neuralcf.engines.network import Network

_ROWS_PER_CHUNK = 4096  # A chunk stays in the cache while its columns are filled.


def network_scorer(network: Network, weights: Weights) -> EmbeddingScorer:
    """Return the scorer of a trained MF, GMF, MLP or NeuMF."""
    users, items = (network_rows(network, weights, side) for side in ("user", "item"))
    if not network.hidden:
        return EmbeddingScorer(users, items, network.factors + 2)
    layers = [(weights[f"{name}_weight"], weights[f"{name}_bias"]) for name in network.hidden[1:]]
    head = Head.of(network.activation, layers, weights["output_weight"][network.factors :])
    return EmbeddingScorer(users, items, network.factors + 2, head)


def network_rows(network: Network, weights: Weights, side: str) -> Floats:
    """Return the scoring vector of each user, or of each item, as `side` says."""
    count = len(weights[f"{side}_factors" if network.factors else f"{side}_embeddings"])
    half = network.layers[1] if network.hidden else 0
    rows = aligned(count, padded(network.factors + 2, WIDTH) + padded(half, WIDTH))
    for chunk in spans(count, _ROWS_PER_CHUNK):
        _fill(rows[chunk], network, weights, side, chunk)
    return rows


def _fill(rows: Floats, network: Network, weights: Weights, side: str, chunk: slice) -> None:
    factors = network.factors
    is_user = side == "user"
    bias_column, ones_column = (factors, factors + 1) if is_user else (factors + 1, factors)
    bias = rows[:, bias_column]
    rows[:, ones_column] = 1
    if factors:
        rows[:, :factors] = weights[f"{side}_factors"][chunk]
    if network.biases:
        bias += weights[f"{side}_bias"][chunk]
    if is_user:
        bias += weights["output_bias"]
        rows[:, :factors] *= 1 if network.plain_sum else weights["output_weight"][:factors]
    if not network.layers:
        return
    inputs = weights[f"{side}_factors" if network.shared else f"{side}_embeddings"][chunk]
    own = slice(network.halves[0]) if is_user else slice(network.halves[0], None)
    if network.hidden:
        half = rows[:, padded(factors + 2, WIDTH) :][:, : network.layers[1]]
        shift = weights["hidden1_bias"] if is_user else 0
        np.add(product(inputs, weights["hidden1_weight"][own]), shift, out=half)
    else:  # With no hidden layer the tower is linear: a bias for each side.
        bias += product(inputs, weights["output_weight"][factors:, None][own])[:, 0]
