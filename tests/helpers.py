"""Data and networks that several test files use."""

from neuralcf.engines.network import Network
from neuralcf.persistence import archive
from neuralcf.persistence.compression import decompressed
from neuralcf.testing.clubs import planted, share_in_own_club

__all__ = ["NETWORKS", "planted", "random_weights", "share_in_own_club"]

NETWORKS = {
    "mf": Network(factors=7, plain_sum=True, biases=True),
    "mf without biases": Network(factors=16, plain_sum=True),
    "gmf": Network(factors=5),
    "mlp": Network(layers=(64, 32, 16, 8)),
    "no hidden layer": Network(layers=(10,)),
    "neumf": Network(8, (64, 32, 16, 8)),
    "odd widths": Network(3, (13, 41, 22, 5)),
    "wide": Network(40, (96, 72, 33)),
    "neumf without a hidden layer": Network(4, (6,)),
    "shared": Network(9, (18, 7), shared=True),
    "tanh": Network(3, (10, 9, 4), "tanh"),
    "sigmoid": Network(3, (10, 9, 4), "sigmoid"),
}


def random_weights(network, n_users, n_items, random):
    """Large enough that every unit matters, and with no bias at zero."""
    weights = network.initial_weights(n_users, n_items, 0.4, random)
    for name in weights:
        if name.endswith("_bias"):
            weights[name] += random.uniform(0.1, 0.2, weights[name].shape)
    return weights


def splitmix_below(key, counter, limit):
    bits = (key + counter * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return (bits >> 32) * limit >> 32


def read_plain(path):
    """Return a model file's document and arrays, as they would be with nothing compressed."""
    document, arrays = archive.read(path)
    return document, decompressed(arrays, document.pop("compressed"))


def plain_bytes(path):
    """Return all that a model file holds, for a search that compression must not defeat."""
    return path.read_bytes() + b"".join(one.tobytes() for one in read_plain(path)[1].values())
