"""Scoring with dot products and towers.

Here the items lie across the vectors, a panel of them at a time, so that no layer needs padding
and no score needs a sum within a vector.
"""

import threading
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Codes, Floats, Offsets
from neuralcf.engines.cpu.compiling import compiled, inlined, kernel
from neuralcf.engines.cpu.network.tower import floor_of, squash
from neuralcf.engines.cpu.ranking.upper_bounds import UpperBounds
from neuralcf.engines.cpu.simd.matrices import (
    NO_FLOOR,
    by_rows,
    dot,
    flipped,
    multiply,
    zeros_like,
)
from neuralcf.engines.cpu.simd.memory import (
    Pointer,
    address,
    aligned,
    integer,
    padded,
    prefetch_all,
)
from neuralcf.engines.cpu.simd.vector import WIDTH, at_least, load, splat, store
from neuralcf.engines.cpu.threads import at_once, once, spans
from neuralcf.engines.network import ACTIVATIONS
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


_NO_HEAD = Head.of("relu", [], np.empty(0, np.float32))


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
        self, users: Floats, items: Floats, depth: int | None = None, head: Head = _NO_HEAD
    ) -> None:
        """The product is of a row's first `depth` columns. Its half begins at the next vector."""
        self.users, self.items = _in_whole_vectors(users), _in_whole_vectors(items)
        self.depth, self.head = users.shape[1] if depth is None else depth, head
        self.n_items, self.is_linear = len(items), head is _NO_HEAD
        self.panels = once(partial(_panels_of, self.items))  # Shared with the scorers of guests.
        self.rounded = once(partial(UpperBounds.of, self.items, self.depth))

    def all(self, users: Codes) -> Floats:
        panels, rows = self.panels(), self.user_rows(users)
        scores = np.empty((len(users), len(panels) * PANEL), np.float32)

        def score(span: slice) -> None:
            room = room_for(self.head)
            _score_all(rows, panels, span.start, span.stop, self.depth, self.head, room, scores)

        at_once(score, spans(len(panels), -(-len(panels) // self._busy_threads())))
        return scores

    def upper_bounds(self, users: Codes) -> Floats | None:
        if not (self.is_linear and len(users) <= _FEW_USERS and self.items.size > _VALUES_IN_CACHE):
            return None
        return self.rounded().above(self.user_rows(users), self._busy_threads())

    def _busy_threads(self) -> int:
        return max(1, min(self.threads, self.items.size // _VALUES_A_THREAD))

    def listed(self, users: Codes, items: CSR) -> Floats:
        scores = np.zeros(len(items.indices) + WIDTH, np.float32)
        room = room_for(self.head)
        _score_listed(self.user_rows(users), self.items, items, self.depth, self.head, room, scores)
        return scores[:-WIDTH]


def _in_whole_vectors(table: Floats) -> Floats:
    if not table.shape[1] % WIDTH:
        return np.ascontiguousarray(table, np.float32)  # A mapped file stays where it is.
    rows = aligned(len(table), padded(table.shape[1], WIDTH))
    rows[:, : table.shape[1]] = table
    return rows


def _panels_of(rows: Floats) -> Floats:
    panels = aligned(-(-len(rows) // PANEL), rows.shape[1], PANEL)
    whole, rest = divmod(len(rows), PANEL)
    panels[:whole] = rows[: whole * PANEL].reshape(whole, PANEL, rows.shape[1]).swapaxes(1, 2)
    panels[whole:, :, :rest] = rows[whole * PANEL :].T
    return panels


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
    users: Floats, items: Floats, lists: CSR, depth: int, head: Head, room: Floats, scores: Floats
) -> None:
    half, values = depth + -depth % WIDTH, address(room)
    for number in range(len(users)):
        user, end = address(users[number]), lists.indptr[number + 1]
        for first in range(lists.indptr[number], end, PANEL):
            count = min(PANEL, end - first)
            for column in range(count):
                coming = lists.indices[min(first + column + _ITEMS_AHEAD, end - 1)]
                prefetch_all(address(items[coming]), items.shape[1])
                item = address(items[lists.indices[first + column]])
                scores[first + column] = dot(user, item, half)
                for unit in range(head.widths[0]):
                    values[unit * PANEL + column] = item[half + unit]
            if head.widths[0]:
                columns, out = count + -count % WIDTH, address(scores) + first
                _add_tower(head, user + half, values, columns, values, out)
