"""From columns of features to one content space, in which each column counts as the log says."""

import numpy as np

from neuralcf.arrays import CSR, Array, Floats, bincount
from neuralcf.data.features import Features
from neuralcf.data.interactions import Interactions
from neuralcf.data.tfidf import inverse_frequencies, learn_and_encode
from neuralcf.engines.cpu.content.nearest import side_by_side
from neuralcf.engines.cpu.content.space import ContentSpace
from neuralcf.engines.cpu.history.examples import shuffled
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.cpu.threads import blas_threads
from neuralcf.engines.fields import Field
from neuralcf.engines.logistic import fit_logistic

_MAX_DIMENSIONS = 128  # Of one column of vectors, since every candidate's are read for each list.
_MAX_ROWS_FOR_AXES = 20_000
_MAX_PAIRS = 50_000
_LEAST_COEFFICIENT = 0.01  # Where the log tells nothing, the columns count equally.


def column_spaces(features: Features) -> list[ContentSpace]:
    """Return a space for each column, in which the dot product of two rows is their cosine."""
    return [
        _dense_space(field.values) if field.is_dense else _sparse_space(field, spec["kind"])
        for spec, field in zip(features.specs, features.fields, strict=True)
    ]


def name_space(names: Array | None, size: int) -> ContentSpace:
    """Return the space of the items' names as text. It has no columns if they share no word."""
    if names is None or not (field := learn_and_encode(names.tolist())):
        return _dense_space(np.empty((size, 0), np.float32))
    return _sparse_space(field, "text")


def _sparse_space(field: Field, kind: str) -> ContentSpace:
    size = len(field.values)
    used = field.values > 0
    lists = CSR.of_lengths(used.sum(1), field.codes[used])
    values = field.values[used]
    if kind == "categories":
        values *= inverse_frequencies(bincount(lists.indices, field.size), size)[lists.indices]
    if kind != "text":  # A text has its length already, and its rarest words are part of that.
        values /= np.sqrt(bincount(lists.rows, size, np.square(values)))[lists.rows]
    return ContentSpace(Sparse(lists, values), field.size, np.empty((size, 0), np.float32))


def _dense_space(vectors: Floats) -> ContentSpace:
    """Return the unit vectors of centred ones. Long ones keep only their principal components."""
    if vectors.shape[1] > _MAX_DIMENSIONS:
        sample = vectors[:: 1 + len(vectors) // _MAX_ROWS_FOR_AXES]
        with blas_threads(1):
            vectors = vectors @ np.linalg.eigh(sample.T @ sample)[1][:, -_MAX_DIMENSIONS:]
    units = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    no_terms = Sparse.of_ones(CSR.of_rows(np.empty((len(vectors), 0))))
    return ContentSpace(no_terms, 0, units)


def joined_space(spaces: list[ContentSpace], shares: Floats) -> ContentSpace:
    """Return the space whose similarity is the mean of these spaces', weighted by `shares`."""
    used = [(space, np.sqrt(share)) for space, share in zip(spaces, shares, strict=True) if share]
    terms = [Sparse(space.terms.lists, space.terms.values * scale) for space, scale in used]
    widths = [space.n_terms for space, _ in used]
    vectors = np.hstack([space.vectors * scale for space, scale in used])
    return ContentSpace(side_by_side(terms, widths), sum(widths), vectors)


def weigh_columns(
    spaces: list[ContentSpace], events: Interactions, random: np.random.Generator
) -> tuple[Floats, float]:
    """Return each column's share of the similarity, and the similarity's concordance.

    A logistic regression on the columns' cosines tells pairs of items that follow each other in a
    history from the same items paired at random. The concordance is the share of the real pairs
    that are more alike than their random one, less the share that are less alike.
    """
    histories = shuffled(events.timeline, random)
    rows = histories.rows
    items = histories.indices
    places = np.flatnonzero((rows[1:] == rows[:-1]) & (items[1:] != items[:-1]))
    places = random.choice(places, min(len(places), _MAX_PAIRS), replace=False)
    firsts = items[places]
    pairs = np.column_stack([items[places + 1], random.permutation(items[places + 1])])
    differ = pairs[:, 1] != firsts
    firsts, seconds = firsts[differ], CSR.of_rows(pairs[differ])
    cosines = np.array([space.similarity().listed(firsts, seconds) for space in spaces])

    with blas_threads(1):
        coefficients = fit_logistic(cosines, np.tile([1.0, 0.0], len(firsts)))[:-1]
    shares = (np.maximum(coefficients, 0) + _LEAST_COEFFICIENT).astype(np.float32)
    is_empty = np.array([not (space.n_terms or space.vectors.size) for space in spaces])
    shares[is_empty & ~is_empty.all()] = 0
    shares /= shares.sum()
    real, chance = (shares[:, None] * cosines).sum(0).reshape(-1, 2).T
    return shares, float(np.sign(real - chance).sum() / max(1, len(real)))
