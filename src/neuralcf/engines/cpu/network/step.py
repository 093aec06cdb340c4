"""One lane's share of a training step: gather, forward, loss, backward and update, fused."""

from typing import NamedTuple

import numpy as np

from neuralcf.arrays import Array, Codes, Floats
from neuralcf.engines.cpu.compiling import compiled, inlined
from neuralcf.engines.cpu.network.losses import IDENTITY, margins_to_slopes
from neuralcf.engines.cpu.network.optimizers import Rule, descend
from neuralcf.engines.cpu.network.tower import Tower, backward, forward
from neuralcf.engines.cpu.simd.matrices import clear, copy
from neuralcf.engines.cpu.simd.memory import LINE, Pointer, address, integer, prefetch
from neuralcf.engines.cpu.simd.vector import WIDTH, load, splat, store


class Table(NamedTuple):
    """Users' embeddings, then items'. A row is `[weights | moments | slot]`, fetched together.

    The slot says where this step's gradient for the row is being summed; 0 is nowhere.
    """

    rows: Floats
    n_users: int
    width: int
    product: int
    half: int
    tower_at: int
    learns: Floats
    l2: Floats


class Objective(NamedTuple):
    output: int
    squared: bool
    pairwise: bool
    scale: float
    """The weight of one sample in a step's loss."""


class Scratch(NamedTuple):
    """Working memory, with one row of each array for each lane."""

    block: int
    """How many examples go through the tower together: few enough to stay in cache."""
    values: Floats
    deltas: Floats
    scores: Floats
    margins: Floats
    confidences: Floats
    members: Codes
    """The user's and the item's table row for each example of a block."""
    slots: Floats
    """Summed gradients, one for each table row that the step touches. Slot 0 stays zero."""
    slot_rows: Codes
    slot_uses: Floats


@compiled
def find_gradients(
    table: Table,
    tower: Tower,
    objective: Objective,
    scratch: Scratch,
    lane: int,
    samples: Array,
    weights: Pointer,
    transposed: Pointer,
    gradients: Pointer,
    key: int,
) -> tuple[float, int]:
    """Fill the tower's `gradients` and the lane's slots. Returns the loss and the slots used."""
    values, deltas = address(scratch.values[lane]), address(scratch.deltas[lane])
    scores, members = address(scratch.scores[lane]), address(scratch.members[lane])
    margins, confidences = address(scratch.margins[lane]), address(scratch.confidences[lane])
    arity = 1 + objective.pairwise
    loss, used = 0.0, integer(0)
    if len(samples) == 0:
        clear(gradients, tower.size)
    for first in range(0, len(samples), scratch.block // arity):
        block = samples[first : first + scratch.block // arity]
        count = len(block) * arity
        _list_members(block, arity, table.n_users, members)
        _gather(table, tower, members, count, values)
        forward(tower, weights, values, count, scores, key + first)
        loss += _scores_to_slopes(objective, block, scores, margins, confidences)
        backward(
            tower, weights, transposed, values, count, scores, key + first, deltas, gradients,
            first > 0,
        )  # fmt: skip
        used = _scatter(table, tower, scratch, lane, count, used)
    return loss, used


@inlined
def _list_members(block: Array, arity: int, n_users: int, members: Pointer) -> None:
    for number in range(len(block)):
        sample, at = block[number], members + 2 * arity * number
        at[0], at[1] = sample.user, n_users + sample.item
        if arity == 2:
            at[2], at[3] = sample.user, n_users + sample.rival


@inlined
def _gather(table: Table, tower: Tower, members: Pointer, count: int, values: Pointer) -> None:
    rows, stride = address(table.rows), table.rows.shape[1]
    for example in range(count):
        user, item = rows + members[2 * example] * stride, rows + members[2 * example + 1] * stride
        out = values + example * tower.stride
        for at in range(0, table.product, WIDTH):
            store(out + at, load(user + at) * load(item + at))
        copy(out + tower.inputs_at, user + table.tower_at, table.half)
        copy(out + tower.inputs_at + table.half, item + table.tower_at, table.half)


@inlined
def _scores_to_slopes(
    objective: Objective, block: Array, scores: Pointer, margins: Pointer, confidences: Pointer
) -> float:
    label = np.float32(objective.output == IDENTITY)
    for number in range(len(block)):
        weight = block[number].weight
        confidences[number] = abs(weight) * objective.scale
        if objective.pairwise:
            margins[number] = scores[2 * number] - scores[2 * number + 1]
        else:
            margins[number] = scores[number] * _sign(weight) - label * np.float32(weight > 0)
    loss = margins_to_slopes(objective.output, objective.squared, margins, confidences, len(block))
    for number in range(len(block)):
        if objective.pairwise:
            scores[2 * number], scores[2 * number + 1] = margins[number], -margins[number]
        else:
            scores[number] = margins[number] * _sign(block[number].weight)
    return loss


@inlined
def _sign(weight: np.float32) -> np.float32:
    return np.float32(np.copysign(np.float32(1), weight))


@inlined
def _scatter(table: Table, tower: Tower, scratch: Scratch, lane: int, count: int, used: int) -> int:
    """Add each example's gradient to the slots of its user and its item."""
    rows, stride = address(table.rows), table.rows.shape[1]
    members, slots = address(scratch.members[lane]), address(scratch.slots[lane])
    slot_rows, uses = address(scratch.slot_rows[lane]), address(scratch.slot_uses[lane])
    for member in range(2 * count):
        row, partner = rows + members[member] * stride, rows + members[member ^ 1] * stride
        slot = integer(row[stride - 1])
        if slot == 0:
            used += 1
            row[stride - 1] = slot = used
            slot_rows[slot] = members[member]
        uses[slot] += 1
        sums = slots + slot * table.width
        delta = address(scratch.deltas[lane]) + (member >> 1) * tower.stride
        for at in range(0, table.product, WIDTH):
            store(sums + at, load(sums + at) + load(delta + at) * load(partner + at))
        sums, delta = sums + table.tower_at, delta + tower.inputs_at + (member & 1) * table.half
        for at in range(0, table.half, WIDTH):
            store(sums + at, load(sums + at) + load(delta + at))
    return used


@inlined
def slot_of(table: Table, number: int) -> int:
    return int(integer(table.rows[number, table.rows.shape[1] - 1]))


@inlined
def update_row(
    table: Table, scratch: Scratch, lane: int, rule: Rule, number: int, slot: int, l2_share: float
) -> None:
    """Descend along a row's summed gradient, and give its slot back."""
    stride, side = table.rows.shape[1], (number >= table.n_users) * table.width
    row = address(table.rows) + number * stride
    sums = address(scratch.slots[lane]) + slot * table.width
    learns, l2 = address(table.learns) + side, address(table.l2) + side
    for at in range(0, table.width, WIDTH):
        gradient = load(sums + at) * load(learns + at) + l2_share * load(l2 + at) * load(row + at)
        descend(rule, row + at, table.width, gradient)
        store(sums + at, splat(0.0))
    row[stride - 1] = address(scratch.slot_uses[lane])[slot] = 0


@compiled
def update_touched(
    table: Table, scratch: Scratch, lane: int, rule: Rule, used: int, scale: float, coming: Array
) -> None:
    """Update the rows in the slots, and meanwhile fetch those that the `coming` samples need."""
    rows, stride = address(table.rows), table.rows.shape[1]
    slot_rows, uses = address(scratch.slot_rows[lane]), address(scratch.slot_uses[lane])
    for slot in range(1, used + 1):
        if slot <= 2 * len(coming):
            sample = coming[(slot - 1) >> 1]
            number = sample.user if slot & 1 else table.n_users + sample.item
            for at in range(0, stride, LINE):
                prefetch(rows + number * stride + at)
        update_row(table, scratch, lane, rule, integer(slot_rows[slot]), slot, uses[slot] * scale)
