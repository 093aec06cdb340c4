"""Fitting a guest's vector with everything else frozen, for any scorer whose users are vectors.

The trained users give a Gaussian prior, so even one item makes a sound guess. The log loss is then
minimised by Gauss-Newton. Slopes come from probing the scorer, which therefore needs no gradient.
"""

from typing import NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Array, Codes, Floats, popularity
from neuralcf.engines.cpu.sampling import distinct_unseen
from neuralcf.engines.cpu.simd.matrices import product
from neuralcf.engines.logistic import fit_logistic, sigmoid
from neuralcf.engines.scorer import VectorScorer
from neuralcf.timeline import Histories

_MOST_USERS, _MOST_DIRECTIONS, _MOST_ITEMS = 5000, 96, 1000
_RIVALS = 768
_NEGATIVES = 64  # For each item. With training's 4, the top of the list is much less sharp.
_STARTS, _STEPS, _PROBE, _SETTLED = 40, 6, 0.5, 0.01
_STEP_SIZES = np.array([0, 0.125, 0.25, 0.5, 1], np.float32)


class _Prior(NamedTuple):
    mean: Floats
    directions: Floats
    """The principal axes of the users' rows, each one standard deviation long."""
    starts: Floats
    """Some users' places along the axes. Under a tower, the loss has several valleys."""
    calibration: Floats
    """The slope and the offset that make a logit of a score, whatever loss it was trained by."""
    rivals: Codes
    shares: Floats
    """How much of the catalogue each rival stands for."""


class FoldIn:
    def __init__(self, seen: CSR) -> None:
        self.seen = seen
        self.prior: _Prior | None = None

    def __call__(self, scorer: VectorScorer, guests: Histories) -> Floats:
        scorer = scorer.but(shift=None)
        prior = self.prior = self.prior or _prior_of(scorer, self.seen)
        histories = np.split(guests.seen.indices, guests.seen.indptr[1:-1])
        if guests.lacking is not None:
            return _fit(scorer, prior, histories[0], guests.lacking)
        return np.vstack([_fit(scorer, prior, items, items[:0]) for items in histories])

    def average_scores(self, scorer: VectorScorer, items: Codes) -> Floats:
        """Return each item's mean score over a sample of the trained users."""
        prior = self.prior = self.prior or _prior_of(scorer.but(shift=None), self.seen)
        sample = scorer.but(users=prior.mean + product(prior.starts, prior.directions))
        count = len(prior.starts)
        lists = CSR.of_rows(np.tile(items, (count, 1)))
        scores = sample.listed(np.arange(count, dtype=np.int32), lists)
        return np.asarray(scores.reshape(count, -1).mean(0))


def _prior_of(scorer: VectorScorer, seen: CSR) -> _Prior:
    random, n_items = np.random.default_rng(0), scorer.n_items
    users = random.permutation(np.flatnonzero(seen.lengths))[:_MOST_USERS].astype(np.int32)
    rows = scorer.users[users]
    mean = rows.mean(0)
    variances, axes = np.linalg.eigh(product((rows - mean).T, rows - mean) / len(rows))
    kept = np.flatnonzero(variances > 1e-6 * max(variances[-1], 1e-20))[-_MOST_DIRECTIONS:]
    directions = np.ascontiguousarray((axes[:, kept] * np.sqrt(variances[kept])).T)
    some = np.vstack([mean, rows[: 0 if scorer.is_linear else _STARTS]]) - mean
    starts = some @ directions.T / variances[kept]

    own = seen.indices[seen.indptr[users] + random.integers(seen.lengths[users])]
    others = distinct_unseen(seen.take(users), _NEGATIVES, n_items, 0)
    scores = [scorer.listed(users, items) for items in (CSR.of_rows(own[:, None]), others)]
    every = np.concatenate(scores)
    centre, spread = every.mean(), every.std() + 1e-9
    slope, offset = fit_logistic((every[None] - centre) / spread, np.arange(len(every)) < len(own))
    calibration = np.array([slope / spread, offset - slope * centre / spread], np.float32)

    # Popular items are the rivals that matter, so more of them are drawn, and each counts for less.
    odds = np.sqrt(popularity(seen, n_items) + 1.0)
    chances = np.minimum(_RIVALS * odds / odds.sum(), 1) if n_items > _RIVALS else np.ones(n_items)
    rivals = np.flatnonzero(random.random(n_items) < chances).astype(np.int32)
    shares = (1 / chances[rivals] / n_items).astype(np.float32)
    return _Prior(mean, directions, starts, calibration, rivals, shares)


def _fit(scorer: VectorScorer, prior: _Prior, history: Codes, lacking: Codes) -> Floats:
    """The history's row, and then its row without each item of `lacking`."""
    size, own = (
        len(prior.directions),
        np.union1d(history[:: 1 + len(history) // _MOST_ITEMS], lacking),
    )
    if not (size and len(own)):
        return np.tile(prior.mean, (1 + len(lacking), 1))
    rival = ~np.isin(prior.rivals, history)
    items = np.concatenate([own, prior.rivals[rival]])
    signs = np.where(np.arange(len(items)) < len(own), 1, -1).astype(np.float32)
    unseen_share = max(1 - len(history) / scorer.n_items, 1 / scorer.n_items)
    counts = np.concatenate([np.ones(len(own)), prior.shares[rival] * _NEGATIVES * len(own)])
    counts[len(own) :] /= unseen_share
    counts = (counts * len(history) / len(own)).astype(np.float32)

    def margins_at(points: Array) -> Floats:
        probe = scorer.but(users=prior.mean + product(points, prior.directions))
        lists = CSR.of_rows(np.tile(items, (len(points), 1)))
        scores = probe.listed(np.arange(len(points), dtype=np.int32), lists)
        slope, offset = prior.calibration
        return np.asarray(signs * (slope * scores.reshape(len(points), -1) + offset))

    def best_of(points: Array) -> tuple[Array, Array, float]:
        tried = margins_at(points)
        losses = (np.logaddexp(0, -tried) * counts).sum(1) + np.square(points).sum(1) / 2
        return points[losses.argmin()], tried[losses.argmin()], losses.min()

    (point, margins, loss), eye = best_of(prior.starts), np.eye(size, dtype=np.float32)
    for step in range(_STEPS):
        if step == 0 or not scorer.is_linear:
            slopes = (margins_at(point + _PROBE * eye) - margins) / np.float32(_PROBE)
        doubts, before = sigmoid(-margins), loss
        curvature = product(slopes * (counts * doubts * (1 - doubts)), slopes.T) + eye
        move = np.linalg.solve(curvature, (slopes * (counts * doubts)).sum(1) - point)
        point, margins, loss = best_of(point + _STEP_SIZES[:, None] * move)
        if before - loss <= _SETTLED * before:
            break
    # Fitting anew would bury one item's small effect in the noise of the search.
    pulls = slopes * (counts * sigmoid(-margins))
    lost = pulls[:, np.searchsorted(own, lacking)] + pulls[:, len(own) :].sum(1)[:, None] / len(
        history
    )
    points = np.vstack([point, point - np.linalg.solve(curvature, lost).T])
    return np.asarray(prior.mean + product(points, prior.directions))
