"""Training one of Fusion's heads by softmax, on the tower's own kernels."""

from typing import NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Array, Codes, Floats, Offsets, Weights
from neuralcf.engines.cpu.compiling import inlined, kernel
from neuralcf.engines.cpu.fusion.features import FeatureBuilder
from neuralcf.engines.cpu.network.layout import TowerLayout, used_columns
from neuralcf.engines.cpu.network.optimizers import ADAM, rule_at
from neuralcf.engines.cpu.network.tower import Tower, backward, forward, transpose_layers, update
from neuralcf.engines.cpu.ranking.top_k import best_of
from neuralcf.engines.cpu.sampling import distinct_unseen, new_key
from neuralcf.engines.cpu.simd.matrices import by_rows
from neuralcf.engines.cpu.simd.memory import (
    Pointer,
    address,
    aligned,
    flush_denormals,
    integer,
    padded,
    restore_float_mode,
)
from neuralcf.engines.cpu.simd.vector import WIDTH, exp, load, store
from neuralcf.engines.network import Recipe

_STRATA, _OUTSIDERS = 120, 16


class RankingGroups(NamedTuple):
    """For each user, rows of features: first the held-out items, then rivals."""

    starts: Offsets
    positives: Offsets
    features: Floats
    corrections: Floats
    """The log of how many items of the catalogue each rival stands for."""

    @classmethod
    def joined(cls, parts: "list[RankingGroups]") -> "RankingGroups":
        lengths = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
        columns: list[Array] = [np.concatenate([part[n] for part in parts]) for n in (1, 2, 3)]
        return cls(np.cumsum(lengths), *columns)


def ranking_groups(
    evidence: FeatureBuilder, users: Codes, targets: CSR, barred: CSR, random: np.random.Generator
) -> RankingGroups:
    """Rivals stand for all items that are not `barred`, which include the targets.

    They are drawn from strata of a plain blend's ranking of the pool, which grow wider down the
    list, and from the items outside the pool.
    """
    n_items, pool = evidence.n_items, evidence.pool(users)
    inside = pool.union(barred, n_items) if evidence.candidate_generator else pool
    outsiders = distinct_unseen(inside, _OUTSIDERS, n_items, new_key(random))
    outside = (n_items - inside.lengths) / np.maximum(outsiders.lengths, 1)
    wanted = targets.union(outsiders, n_items)
    is_target = targets.has(wanted.rows, wanted.indices, n_items)
    sheet = evidence.sheet(users, pool, wanted)

    blend = sheet.features[: len(evidence.scores), : len(pool.indices)].sum(0)
    ranked = best_of(blend, pool, n_items, int(pool.lengths.max()), excluded=barred).items
    ranks, sizes = _stratified_ranks((ranked >= 0).sum(1), random)
    rivals = CSR.of_lengths((sizes > 0).sum(1), np.take_along_axis(ranked, ranks, 1)[sizes > 0])

    order = np.argsort(np.append(2 * wanted.rows + ~is_target, 2 * rivals.rows + 1), kind="stable")
    columns = np.append(sheet.of_wanted(wanted), sheet.in_pool(rivals))[order]
    stand_for = np.append(np.where(is_target, 1, outside[wanted.rows]), sizes[sizes > 0])[order]
    features, corrections = sheet.features[:, columns].T.copy(), np.log(stand_for, dtype=np.float32)
    return RankingGroups(wanted.indptr + rivals.indptr, targets.lengths, features, corrections)


def _stratified_ranks(counts: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """For each of some ranked lists, a rank from each stratum, and how many ranks it stands for.

    Strata grow wider down a list: the top, which decides a ranking's quality, is taken whole.
    """
    longest = max(1, int(counts.max(initial=0)))
    edges = np.unique(np.geomspace(1, longest + 1, _STRATA).round().astype(int)) - 1
    sizes = np.maximum(np.minimum(edges[1:], counts[:, None]) - edges[:-1], 0)
    return edges[:-1] + (random.random(sizes.shape) * sizes).astype(int), sizes


class RankerTrainer:
    def __init__(self, cases: RankingGroups, inputs: Array, hidden: int, l2: float) -> None:
        """`inputs` marks the features that the head may use."""
        self.cases, self.steps = cases, 0
        used, recipe = used_columns(len(inputs)), Recipe(hidden_l2=(l2,))
        self.layout = TowerLayout(used, used, [hidden], "relu", recipe, np.random.default_rng(0))
        tower, rows = self.layout.tower, padded(int(np.diff(cases.starts).max()), WIDTH) + WIDTH
        self.state = aligned(3 * tower.size)
        self.room = _Room(
            inputs=inputs.astype(np.float32),
            transposed=aligned(self.layout.transposed_size),
            gradients=aligned(tower.size),
            values=aligned(rows * tower.stride),
            deltas=aligned(rows * tower.stride),
            scores=aligned(rows),
        )

    def weights(self) -> Weights:
        return {name: array[at].copy() for name, array, at in self.layout.places(self.state)}

    def load(self, weights: Weights) -> None:
        for name, array, at in self.layout.places(self.state):
            array[at] = weights[name]

    def train(self, users: Array, batch: int, rates: Array) -> Array:
        """A step at each of `rates` on the next `batch` users. Returns each one's figures."""
        figures = np.zeros((len(users), 2))
        tower = self.layout.tower
        _train(tower, self.state, self.room, self.cases, users, batch, rates, self.steps, figures)
        self.steps += len(rates)
        return figures

    def figures(self, users: Array) -> Array:
        """Each user's loss, and the mean NDCG@10 of the held-out items."""
        return self.train(users, len(users), np.empty(0))


class _Room(NamedTuple):
    inputs: Floats
    transposed: Floats
    gradients: Floats
    values: Floats
    deltas: Floats
    scores: Floats


@kernel
def _train(
    tower: Tower,
    state: Floats,
    room: _Room,
    cases: RankingGroups,
    users: Offsets,
    batch: int,
    rates: Array,
    steps_before: int,
    figures: Array,
) -> None:
    weights, transposed, gradients = (
        address(state),
        address(room.transposed),
        address(room.gradients),
    )
    values, deltas, scores = address(room.values), address(room.deltas), address(room.scores)
    mode, width, inputs, key = (
        flush_denormals(),
        len(room.inputs),
        address(room.inputs),
        integer(0),
    )
    for step, top in enumerate(range(0, len(users), batch)):
        transpose_layers(tower, weights, transposed)
        for place in range(top, min(top + batch, len(users))):
            user = users[place]
            first, count = cases.starts[user], cases.starts[user + 1] - cases.starts[user]
            for row in range(count):
                out, source = values + row * tower.stride, address(cases.features[first + row])
                for at in range(width):
                    out[at] = out[tower.inputs_at + at] = source[at] * inputs[at]
            forward(tower, weights, values, count, scores, key)
            corrections = address(cases.corrections) + first
            if step >= len(rates):
                figures[place, 1] = _ndcg(scores, corrections, cases.positives[user], count)
            figures[place, 0] = _softmax(
                scores, corrections, cases.positives[user], count, 1 / batch
            )
            if step < len(rates):
                adding = place > top
                backward(
                    tower,
                    weights,
                    transposed,
                    values,
                    count,
                    scores,
                    key,
                    deltas,
                    gradients,
                    adding,
                )
        if step < len(rates):
            rule = rule_at(ADAM, rates[step], steps_before + step + 1)
            update(tower, rule, weights, by_rows(gradients, 0), integer(1))
    restore_float_mode(mode)


@inlined
def _ndcg(scores: Pointer, corrections: Pointer, positives: int, count: int) -> float:
    gain = 0.0
    for row in range(positives):
        rank = 1.0
        for rival in range(positives, count):
            rank += np.exp(corrections[rival]) if scores[rival] >= scores[row] else 0.0
        gain += (rank < 10.5) / np.log2(rank + 1)
    return gain / positives


@inlined
def _softmax(
    scores: Pointer, corrections: Pointer, positives: int, count: int, scale: float
) -> float:
    """The mean loss of the positives, each against the rivals. Scores become scaled slopes."""
    highest = scores[0]
    for row in range(count):
        scores[row] += corrections[row]
        highest = max(highest, scores[row])
    for row in range(0, count, WIDTH):
        store(scores + row, exp(load(scores + row) - highest))
    rest = 0.0
    for row in range(positives, count):
        rest += scores[row]
    loss, slope, scale = 0.0, 0.0, scale / positives
    for row in range(positives):
        share = 1 / (scores[row] + rest)
        loss, slope = loss - np.log(scores[row] * share), slope + share
        scores[row] = -rest * share * scale
    for row in range(positives, count):
        scores[row] *= slope * scale
    return loss / positives
