"""Running the steps of a round on several cores, with one result however they are scheduled.

A batch is split among lanes. In a round each lane has its own users and its own items, so lanes
never share an embedding row. They exchange only the tower's gradients, and each applies their sum
to its own copy of the tower. Together they take exactly the step of the whole batch.

A thread normally drives one lane. When the machine is busy and a thread has waited too long for
another, it leaves, and whichever thread is still running drives both lanes.
"""

import time
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import Array, Floats, Offsets
from neuralcf.engines.cpu.compiling import compiled, inlined, kernel
from neuralcf.engines.cpu.network.optimizers import rule_at
from neuralcf.engines.cpu.network.step import (
    Objective,
    Scratch,
    Table,
    find_gradients,
    slot_of,
    update_row,
    update_touched,
)
from neuralcf.engines.cpu.network.tower import Tower, transpose_layers, update
from neuralcf.engines.cpu.simd.matrices import by_rows
from neuralcf.engines.cpu.simd.memory import (
    address,
    aligned,
    finish_streams,
    flush_denormals,
    read_shared,
    restore_float_mode,
    try_lock,
    write_shared,
)
from neuralcf.engines.cpu.simd.vector import WIDTH, load, stream
from neuralcf.engines.cpu.threads import in_parallel

# A lane's signals, far enough apart that no two share a cache line.
_PUBLISHED, _LOCK, _ATTENDED, _LOSS, _SIGNALS = range(0, 80, 16)
_NAP_SECONDS = 0.0005


class Learner(NamedTuple):
    """All that the lanes read and change."""

    table: Table
    tower: Tower
    objective: Objective
    scratch: Scratch
    tower_states: Floats
    """For each lane: the tower's weights, then their moments."""
    transposed: Floats
    own_gradients: Floats
    gradients: Floats
    """For even and for odd steps, so that a lane can write one while others read the other."""
    optimizer: int
    learning_rate: float
    dense_updates: bool


class Round(NamedTuple):
    """Lane n trains on `samples[starts[n]:starts[n] + sizes[n]]`."""

    samples: Array
    starts: Offsets
    sizes: Offsets
    batch: int
    user_bounds: Offsets
    item_groups: Array
    turn: int
    """Lane n has item group (n + turn) % lanes."""
    steps_before: int
    key: int


def run_steps(learner: Learner, plan: Round, steps: slice, patience: int) -> float:
    """Take some of a round's steps, and return the sum of their losses."""
    lanes = len(plan.starts)
    signals = aligned(lanes, _SIGNALS, dtype=np.int64)
    signals[:, _PUBLISHED], signals[:, _ATTENDED] = steps.start, 1
    losses = signals.view(np.float64)[:, _LOSS]

    def attend(lane: int) -> None:
        try:
            while not _drive(
                learner, plan, steps.start, steps.stop, signals, losses, lane, patience
            ):
                time.sleep(_NAP_SECONDS)
        finally:
            signals[lane, _ATTENDED] = 0

    in_parallel(attend, range(lanes), lanes)
    return float(losses.sum())


@kernel
def _drive(
    learner: Learner,
    plan: Round,
    first: int,
    end: int,
    signals: Offsets,
    losses: Array,
    home: int,
    patience: int,
) -> bool:
    """Drive the home lane and any unattended ones. False if it gave up waiting."""
    lanes, mode, waited = len(signals), flush_denormals(), 0
    write_shared(address(signals[home]) + _ATTENDED, 1)
    while waited < patience:
        step = end + 1
        for lane in range(lanes):
            step = min(step, read_shared(address(signals[lane]) + _PUBLISHED))
        if step > end:
            break
        waited += 1
        for lane in range(lanes):
            signal = address(signals[lane])
            ours = lane == home or not read_shared(signal + _ATTENDED)
            if ours and read_shared(signal + _PUBLISHED) == step and try_lock(signal + _LOCK):
                if read_shared(signal + _PUBLISHED) == step:
                    losses[lane] += _advance(learner, plan, lane, step, first, end, signals)
                write_shared(signal + _LOCK, 0)
                waited = 0
    write_shared(address(signals[home]) + _ATTENDED, 0)
    restore_float_mode(mode)
    return waited < patience


@inlined
def _share(plan: Round, lane: int, step: int) -> slice:
    """A lane's samples for a step, in proportion to its part of the round."""
    count = 0
    for size in plan.sizes:
        count += size
    start, size = plan.starts[lane], plan.sizes[lane]
    first, end = min(step * plan.batch, count), min((step + 1) * plan.batch, count)
    return slice(start + first * size // count, start + end * size // count)


@compiled
def _advance(
    learner: Learner, plan: Round, lane: int, step: int, first: int, end: int, signals: Offsets
) -> float:
    """Finish the tower's previous step, then do this one. Step `end` only does the finishing."""
    table, tower, objective, scratch = learner[:4]
    lanes, number = len(signals), plan.steps_before + step
    weights, transposed = address(learner.tower_states[lane]), address(learner.transposed[lane])
    if step > first:
        shares = by_rows(address(learner.gradients[(step - 1) & 1]), learner.gradients.shape[2])
        rule = rule_at(learner.optimizer, learner.learning_rate, number)
        update(tower, rule, weights, shares, lanes)
    if step == end:
        write_shared(address(signals[lane]) + _PUBLISHED, step + 1)
        return 0.0

    transpose_layers(tower, weights, transposed)
    samples = plan.samples[_share(plan, lane, step)]
    shared = address(learner.gradients[step & 1, lane])
    gradients = address(learner.own_gradients[lane]) if lanes > 1 else shared
    key = plan.key + ((step * lanes + lane) << 24)
    loss, used = find_gradients(
        table, tower, objective, scratch, lane, samples, weights, transposed, gradients, key
    )
    if lanes > 1:  # Ordinary stores would wait, line by line, for the other cores to let go.
        for at in range(0, tower.size, WIDTH):
            stream(shared + at, load(gradients + at))
        finish_streams()
    # Published before the embeddings' update, so that the others' wait is hidden behind it.
    write_shared(address(signals[lane]) + _PUBLISHED, step + 1)

    rule = rule_at(learner.optimizer, learner.learning_rate, number + 1)
    if learner.dense_updates:
        for row in range(len(table.rows)):
            if _owns(plan, lane, row, table.n_users):
                update_row(table, scratch, lane, rule, row, slot_of(table, row), 1.0)
    else:
        coming = plan.samples[_share(plan, lane, step + 1)]
        update_touched(table, scratch, lane, rule, used, objective.scale, coming)
    return loss


@inlined
def _owns(plan: Round, lane: int, row: int, n_users: int) -> bool:
    if row < n_users:
        return bool(plan.user_bounds[lane] <= row < plan.user_bounds[lane + 1])
    return bool(plan.item_groups[row - n_users] == (lane + plan.turn) % len(plan.starts))
