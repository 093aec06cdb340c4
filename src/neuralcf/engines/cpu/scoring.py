"""Scoring with dot products and towers.

Here the items lie across the vectors, a panel of them at a time, so that no layer needs padding
and no score needs a sum within a vector. The tower's first layer is split into the user's half and
the item's half, and each is worked out once.
"""

import threading
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import Codes, Floats, Lists, Offsets, Weights
from neuralcf.engines.cpu.ceilings import Ceilings
from neuralcf.engines.cpu.compiling import compiled, inlined, kernel
from neuralcf.engines.cpu.matrices import (
    NO_FLOOR,
    by_rows,
    dot,
    flipped,
    multiply,
    product,
    zeros_like,
)
from neuralcf.engines.cpu.memory import Pointer, address, aligned, integer, padded, prefetch_all
from neuralcf.engines.cpu.threads import at_once, spans
from neuralcf.engines.cpu.tower import floor_of, squash
from neuralcf.engines.cpu.vector import WIDTH, at_least, load, splat, store
from neuralcf.engines.network import ACTIVATIONS, Network
from neuralcf.engines.scorer import VectorScorer

PANEL = 6 * WIDTH
_VALUES_A_THREAD, _VALUES_IN_CACHE = 2_000_000, 4_000_000
_FEW_USERS, _ITEMS_AHEAD = 3, 12


class Head(NamedTuple):
    """Hidden layers and the output's weights, each matrix with its bias as a last row."""

    activation: int
    widths: Offsets
    weights: Floats

    @classmethod
    def of(cls, activation: str, layers: Sequence[tuple[Floats, Floats]], output: Floats) -> "Head":
        widths = np.array([*(len(weight) for weight, _ in layers), len(output)], np.int64)
        flat = [*(np.vstack(layer).ravel() for layer in layers), output]
        return cls(ACTIVATIONS.index(activation), widths, np.concatenate(flat, dtype=np.float32))


def room_for(head: Head) -> Floats:
    """Memory for `add_head`: each layer's values, then a row of ones for the next one's bias."""
    return _room(threading.get_ident(), *head.widths.tolist())


@lru_cache(256)
def _room(thread: int, *widths: int) -> Floats:
    room = aligned(sum(widths) + len(widths), PANEL)
    room[np.cumsum(np.add(widths, 1)) - 1] = 1
    return room


@compiled
def add_head(head: Head, values: Pointer, columns: int, scores: Pointer) -> None:
    """Run a panel, whose first layer's values are filled in, and add the outputs to `scores`."""
    weights, floor = address(head.weights), floor_of(head.activation)
    for layer in range(1, len(head.widths)):
        depth, width = head.widths[layer - 1] + 1, head.widths[layer]
        out, left = by_rows(values + depth * PANEL, PANEL), by_rows(weights, width)
        shape = width, depth, columns
        multiply(out, flipped(left), by_rows(values, PANEL), shape, zeros_like(out), floor)
        squash(head.activation, out, width, columns)
        values, weights = out.data, weights + depth * width
    for column in range(0, columns, WIDTH):
        sums = load(scores + column)
        for unit in range(head.widths[-1]):
            sums = sums + weights[unit] * load(values + unit * PANEL + column)
        store(scores + column, sums)


class EmbeddingScorer(VectorScorer):
    """Scores `user . item + head(activation(user's half + item's half))`; the head is optional."""

    def __init__(
        self,
        users: Sequence[Floats],
        items: Sequence[Floats],
        tower: tuple[Floats, Floats, Head] | None = None,
    ) -> None:
        """`users` and `items` are blocks of columns, which are put side by side."""
        self.n_items, self.is_linear = len(items[0]), tower is None
        self.depth = sum(block.shape[1] for block in users)
        no_head = Head.of("relu", [], np.empty(0, np.float32))
        user_half, item_half, self.head = tower or (users[0][:, :0], items[0][:, :0], no_head)
        self.users = self._rows(users, user_half)
        self.items = self._rows(items, item_half)
        self.panels = cache(partial(_panels_of, self.items))  # Shared with the scorers of guests.
        self.rounded = cache(partial(Ceilings.of, self.items, self.depth))

    def _rows(self, blocks: Sequence[Floats], half: Floats) -> Floats:
        if len(blocks) == 1 and not (half.shape[1] or self.depth % WIDTH):
            return np.ascontiguousarray(blocks[0], np.float32)  # A mapped file stays where it is.
        rows = aligned(len(half), padded(self.depth, WIDTH) + padded(half.shape[1], WIDTH))
        np.concatenate(blocks, axis=1, out=rows[:, : self.depth])
        rows[:, padded(self.depth, WIDTH) :][:, : half.shape[1]] = half
        return rows

    def all(self, users: Codes) -> Floats:
        panels, rows = self.panels(), self.user_rows(users)
        scores = np.empty((len(users), len(panels) * PANEL), np.float32)

        def score(span: slice) -> None:
            room = room_for(self.head)
            _score_all(rows, panels, span.start, span.stop, self.depth, self.head, room, scores)

        at_once(score, spans(len(panels), -(-len(panels) // self._busy_threads())))
        return scores

    def ceilings(self, users: Codes) -> Floats | None:
        if not (self.is_linear and len(users) <= _FEW_USERS and self.items.size > _VALUES_IN_CACHE):
            return None
        return self.rounded().above(self.user_rows(users), self._busy_threads())

    def _busy_threads(self) -> int:
        return max(1, min(self.threads, self.items.size // _VALUES_A_THREAD))

    def listed(self, users: Codes, items: Lists) -> Floats:
        scores = np.zeros(len(items.codes) + WIDTH, np.float32)
        room = room_for(self.head)
        _score_listed(self.user_rows(users), self.items, items, self.depth, self.head, room, scores)
        return scores[:-WIDTH]


def _panels_of(rows: Floats) -> Floats:
    panels = aligned(-(-len(rows) // PANEL), rows.shape[1], PANEL)
    whole, rest = divmod(len(rows), PANEL)
    panels[:whole] = rows[: whole * PANEL].reshape(whole, PANEL, rows.shape[1]).swapaxes(1, 2)
    panels[whole:, :, :rest] = rows[whole * PANEL :].T
    return panels


def network_scorer(network: Network, weights: Weights) -> EmbeddingScorer:
    n_users, n_items = (
        len(weights[f"{side}_factors" if network.factors else f"{side}_embeddings"])
        for side in ("user", "item")
    )
    output = weights.get("output_weight", np.ones(network.factors, np.float32))
    users, items = [], []
    if network.factors:
        users.append(weights["user_factors"] * output[: network.factors])
        items.append(weights["item_factors"])
    user_bias = weights["output_bias"] + weights.get("user_bias", np.zeros(n_users, np.float32))
    item_bias = weights.get("item_bias", np.zeros(n_items, np.float32))
    tower = None
    if network.layers:
        output, cut = output[network.factors :], network.halves[0]
        source = "factors" if network.shared else "embeddings"
        layers = [(weights[f"{name}_weight"], weights[f"{name}_bias"]) for name in network.hidden]
        first = layers[0][0] if layers else output[:, None]
        user_half = product(weights[f"user_{source}"], first[:cut])
        item_half = product(weights[f"item_{source}"], first[cut:])
        if layers:
            head = Head.of(network.activation, layers[1:], output)
            tower = user_half + layers[0][1], item_half, head
        else:  # With no hidden layer the tower is linear: a bias for each side.
            user_bias, item_bias = user_bias + user_half[:, 0], item_bias + item_half[:, 0]
    users += [user_bias[:, None], np.ones((n_users, 1), np.float32)]
    items += [np.ones((n_items, 1), np.float32), item_bias[:, None]]
    return EmbeddingScorer(users, items, tower)


@inlined
def _add_tower(
    head: Head, user: Pointer, items: Pointer, columns: int, room: Pointer, scores: Pointer
) -> None:
    floor = splat(floor_of(head.activation))
    for unit in range(head.widths[0]):
        half = splat(user[unit])
        for column in range(unit * PANEL, unit * PANEL + columns, WIDTH):
            store(room + column, at_least(load(items + column) + half, floor))
    squash(head.activation, by_rows(room, PANEL), head.widths[0], columns)
    add_head(head, room, columns, scores)


@kernel
def _score_all(
    users: Floats,
    panels: Floats,
    first: int,
    end: int,
    depth: int,
    head: Head,
    room: Floats,
    scores: Floats,
) -> None:
    half, columns = depth + -depth % WIDTH, integer(PANEL)
    left = by_rows(address(users), users.shape[1])
    for number in range(first, end):
        panel = address(panels[number])
        out = by_rows(address(scores) + number * PANEL, scores.shape[1])
        shape = len(users), depth, columns
        multiply(out, left, by_rows(panel, PANEL), shape, zeros_like(out), NO_FLOOR)
        for user in range(len(users) if head.widths[0] else 0):
            row, items = left.data + user * left.down + half, panel + half * PANEL
            _add_tower(head, row, items, columns, address(room), out.data + user * out.down)


@kernel
def _score_listed(
    users: Floats, items: Floats, lists: Lists, depth: int, head: Head, room: Floats, scores: Floats
) -> None:
    half, values = depth + -depth % WIDTH, address(room)
    for number in range(len(users)):
        user, end = address(users[number]), lists.starts[number + 1]
        for first in range(lists.starts[number], end, PANEL):
            count = min(PANEL, end - first)
            for column in range(count):
                coming = lists.codes[min(first + column + _ITEMS_AHEAD, end - 1)]
                prefetch_all(address(items[coming]), items.shape[1])
                item = address(items[lists.codes[first + column]])
                scores[first + column] = dot(user, item, half)
                for unit in range(head.widths[0]):
                    values[unit * PANEL + column] = item[half + unit]
            if head.widths[0]:
                columns, out = count + -count % WIDTH, address(scores) + first
                _add_tower(head, user + half, values, columns, values, out)
