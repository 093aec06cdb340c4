"""Fold-in: fitting a cold-start user's vector with all else frozen, for any `VectorScorer`.

The trained users give a Gaussian prior, so even one item makes a sound guess. The log loss is then
minimised by Gauss-Newton. The Jacobian comes from finite differences, so a scorer needs no
gradient.
"""

from typing import NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Array, Codes, Floats, popularity
from neuralcf.engines.cpu.sampling import distinct_unseen
from neuralcf.engines.cpu.simd.matrices import product
from neuralcf.engines.logistic import fit_logistic, sigmoid
from neuralcf.engines.scorer import VectorScorer
from neuralcf.timeline import Histories

# These three bound the cost: the users that estimate the prior, the principal axes that are
# searched, and the items of a history that are fitted.
_MAX_USERS = 5000
_MAX_DIRECTIONS = 96
_MAX_ITEMS = 1000
# About this many items stand for the whole catalogue, so that cost does not grow with it.
_SAMPLED_NEGATIVES = 768
# The total weight of negatives. With training's 4, the top of the list is much less sharp.
_NEGATIVES_PER_POSITIVE = 64
# The trained users that are tried as starting points under a tower.
_STARTS = 40
# Gauss-Newton stops after this many steps, or once a step gains under `_TOLERANCE` of the loss.
_MAX_STEPS = 6
_TOLERANCE = 0.01
# In standard deviations of the prior: wide enough to smooth over a ReLU's kinks.
_DIFFERENCE_STEP = 0.5
# The line search. It includes 0, so that no step makes the loss worse.
_STEP_SIZES = np.array([0, 0.125, 0.25, 0.5, 1], np.float32)


class _Prior(NamedTuple):
    """What all fold-ins of one model share."""

    mean: Floats
    directions: Floats
    """The principal axes of the users' rows, each one standard deviation long."""
    starts: Floats
    """Starting points along the axes. Under a tower, the loss has several local minima."""
    calibration: Floats
    """The slope and the offset that make a logit of a score, whatever loss it was trained by."""
    negatives: Codes
    shares: Floats
    """How much of the catalogue each negative stands for."""


class FoldIn:
    """A `VectorScorer.fold_in` by Gauss-Newton. `seen` has the trained users' items."""

    def __init__(self, seen: CSR) -> None:
        self.seen = seen
        self.prior: _Prior | None = None

    def __call__(self, scorer: VectorScorer, histories: Histories) -> Floats:
        scorer = scorer.replace(shift=None)
        prior = self.prior = self.prior or _prior_of(scorer, self.seen)
        item_lists = np.split(histories.seen.indices, histories.seen.indptr[1:-1])
        if histories.omitted is not None:
            return _fit(scorer, prior, item_lists[0], histories.omitted)
        return np.vstack([_fit(scorer, prior, items, items[:0]) for items in item_lists])

    def average_scores(self, scorer: VectorScorer, items: Codes) -> Floats:
        """Return each item's mean score over a sample of the trained users."""
        prior = self.prior = self.prior or _prior_of(scorer.replace(shift=None), self.seen)
        sample = scorer.replace(users=prior.mean + product(prior.starts, prior.directions))
        count = len(prior.starts)
        lists = CSR.of_rows(np.tile(items, (count, 1)))
        scores = sample.listed(np.arange(count, dtype=np.int32), lists)
        return np.asarray(scores.reshape(count, -1).mean(0))


def _prior_of(scorer: VectorScorer, seen: CSR) -> _Prior:
    """Estimate the prior, the calibration and the negatives from a sample of trained users."""
    random = np.random.default_rng(0)
    n_items = scorer.n_items
    users = random.permutation(np.flatnonzero(seen.lengths))[:_MAX_USERS].astype(np.int32)
    rows = scorer.users[users]
    mean = rows.mean(0)
    variances, axes = np.linalg.eigh(product((rows - mean).T, rows - mean) / len(rows))
    kept = np.flatnonzero(variances > 1e-6 * max(variances[-1], 1e-20))[-_MAX_DIRECTIONS:]
    directions = np.ascontiguousarray((axes[:, kept] * np.sqrt(variances[kept])).T)
    centred = np.vstack([mean, rows[: 0 if scorer.is_linear else _STARTS]]) - mean
    starts = centred @ directions.T / variances[kept]

    positives = seen.indices[seen.indptr[users] + random.integers(seen.lengths[users])]
    others = distinct_unseen(seen.take(users), _NEGATIVES_PER_POSITIVE, n_items, 0)
    scores = [scorer.listed(users, items) for items in (CSR.of_rows(positives[:, None]), others)]
    all_scores = np.concatenate(scores)
    centre = all_scores.mean()
    std = all_scores.std() + 1e-9
    labels = np.arange(len(all_scores)) < len(positives)
    slope, offset = fit_logistic((all_scores[None] - centre) / std, labels)
    calibration = np.array([slope / std, offset - slope * centre / std], np.float32)

    # Popular items are the hard negatives, so more of them are drawn, and each counts for less.
    weights = np.sqrt(popularity(seen, n_items) + 1.0)
    if n_items > _SAMPLED_NEGATIVES:
        probabilities = np.minimum(_SAMPLED_NEGATIVES * weights / weights.sum(), 1)
    else:
        probabilities = np.ones(n_items)
    negatives = np.flatnonzero(random.random(n_items) < probabilities).astype(np.int32)
    shares = (1 / probabilities[negatives] / n_items).astype(np.float32)
    return _Prior(mean, directions, starts, calibration, negatives, shares)


def _fit(scorer: VectorScorer, prior: _Prior, history: Codes, omitted: Codes) -> Floats:
    """Return the vector for the history, and then one for it without each item of `omitted`."""
    size = len(prior.directions)
    positives = np.union1d(history[:: 1 + len(history) // _MAX_ITEMS], omitted)
    if not (size and len(positives)):
        return np.tile(prior.mean, (1 + len(omitted), 1))
    is_negative = ~np.isin(prior.negatives, history)
    items = np.concatenate([positives, prior.negatives[is_negative]])
    signs = np.where(np.arange(len(items)) < len(positives), 1, -1).astype(np.float32)
    unseen_share = max(1 - len(history) / scorer.n_items, 1 / scorer.n_items)
    negative_counts = prior.shares[is_negative] * _NEGATIVES_PER_POSITIVE * len(positives)
    counts = np.concatenate([np.ones(len(positives)), negative_counts])
    counts[len(positives) :] /= unseen_share
    counts = (counts * len(history) / len(positives)).astype(np.float32)

    def margins_at(points: Array) -> Floats:
        probe = scorer.replace(users=prior.mean + product(points, prior.directions))
        lists = CSR.of_rows(np.tile(items, (len(points), 1)))
        scores = probe.listed(np.arange(len(points), dtype=np.int32), lists)
        slope, offset = prior.calibration
        return np.asarray(signs * (slope * scores.reshape(len(points), -1) + offset))

    def best_point(points: Array) -> tuple[Array, Array, float]:
        tried = margins_at(points)
        losses = (np.logaddexp(0, -tried) * counts).sum(1) + np.square(points).sum(1) / 2
        return points[losses.argmin()], tried[losses.argmin()], losses.min()

    point, margins, loss = best_point(prior.starts)
    eye = np.eye(size, dtype=np.float32)
    for step in range(_MAX_STEPS):
        if step == 0 or not scorer.is_linear:
            differences = margins_at(point + _DIFFERENCE_STEP * eye) - margins
            jacobian = differences / np.float32(_DIFFERENCE_STEP)
        errors = sigmoid(-margins)
        before = loss
        hessian = product(jacobian * (counts * errors * (1 - errors)), jacobian.T) + eye
        move = np.linalg.solve(hessian, (jacobian * (counts * errors)).sum(1) - point)
        point, margins, loss = best_point(point + _STEP_SIZES[:, None] * move)
        if before - loss <= _TOLERANCE * before:
            break
    # Each omitted item is removed by one Newton step. Fitting anew would bury its small effect in
    # the noise of the search.
    item_gradients = jacobian * (counts * sigmoid(-margins))
    from_negatives = item_gradients[:, len(positives) :].sum(1)[:, None] / len(history)
    removed = item_gradients[:, np.searchsorted(positives, omitted)] + from_negatives
    points = np.vstack([point, point - np.linalg.solve(hessian, removed).T])
    return np.asarray(prior.mean + product(points, prior.directions))
