"""Scoring all items from int8 copies of their factors, which take a quarter as long to read."""

from functools import partial

import numpy as np

from neuralcf.arrays import Floats
from neuralcf.engines.cpu.compiling import kernel
from neuralcf.engines.cpu.content.stand_ins import WithStandIns
from neuralcf.engines.cpu.ranking.embeddings import EmbeddingScorer
from neuralcf.engines.cpu.ranking.upper_bounds import PANEL, UpperBounds, bound_panel
from neuralcf.engines.cpu.simd.matrices import NO_FLOOR, by_rows, multiply, zeros_like
from neuralcf.engines.cpu.simd.memory import address, integer
from neuralcf.engines.cpu.simd.vector import WIDTH, load, load_bytes, store
from neuralcf.engines.cpu.threads import once
from neuralcf.engines.roles import RoleScorer
from neuralcf.engines.scorer import Scorer

# A table of more floats than this takes longer to read for one user than to multiply.
_MIN_VALUES = 150_000
_FEW_USERS = 2


def with_rounded_items(scorer: Scorer) -> Scorer:
    """Return the scorer with `all` computed from int8, if it has a large table of dot products."""
    if isinstance(scorer, WithStandIns):
        return scorer.replace(inner=with_rounded_items(scorer.inner))
    if isinstance(scorer, RoleScorer):
        return scorer.replace(exact=with_rounded_items(scorer.exact))
    if not isinstance(scorer, EmbeddingScorer):
        return scorer
    if not scorer.is_linear or scorer.items.size < _MIN_VALUES:
        return scorer
    quantised = once(partial(UpperBounds.of, scorer.items, scorer.depth))
    return scorer.replace(all_of_rows=lambda users: rounded_products(quantised(), users))


def rounded_products(items: UpperBounds, users: Floats) -> Floats:
    """Return each user's dot products with the quantised items, in a padded row."""
    scores = np.empty((len(users), len(items.scales)), np.float32)
    _fill(items, users, np.empty(items.levels.shape[1:], np.float32), scores)
    return scores


@kernel
def _fill(items: UpperBounds, users: Floats, widened: Floats, scores: Floats) -> None:
    """Several users share the widening of each panel. The sums are the same either way."""
    for panel in range(len(items.levels)):
        out = by_rows(address(scores) + panel * PANEL, scores.shape[1])
        if len(users) <= _FEW_USERS:
            for user in range(len(users)):
                own = out.data + user * out.row_step
                bound_panel(items, address(users[user]), np.float32(0), panel, own)
            continue
        for at in range(0, widened.size, WIDTH):
            store(address(widened) + at, load_bytes(address(items.levels[panel]) + at))
        factors = by_rows(address(users), users.shape[1]), by_rows(address(widened), PANEL)
        shape = len(users), len(widened), integer(PANEL)
        multiply(out, *factors, shape, zeros_like(out), NO_FLOOR)
        for user in range(len(users)):
            for at in range(0, PANEL, WIDTH):
                own = out.data + user * out.row_step + at
                store(own, load(own) * load(address(items.scales) + panel * PANEL + at))
