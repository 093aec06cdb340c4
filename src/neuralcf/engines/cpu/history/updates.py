"""Adam's step on the history network, by the sum of the workers' gradients."""

import numpy as np

from neuralcf.arrays import Codes, Floats, Offsets
from neuralcf.engines.cpu.compiling import kernel
from neuralcf.engines.cpu.network.optimizers import ADAM, descend, rule_at
from neuralcf.engines.cpu.simd.matrices import add_scaled
from neuralcf.engines.cpu.simd.memory import (
    address,
    flush_denormals,
    prefetch_all,
    restore_float_mode,
)
from neuralcf.engines.cpu.simd.vector import WIDTH, load

_PREFETCH_ROWS = 6


@kernel
def update_shard(
    table: Floats,
    slot_of: Codes,
    used: Codes,
    counts: Offsets,
    row_gradients: Floats,
    layers: Floats,
    layer_gradients: Floats,
    shard: int,
    is_shared: bool,
    rate: float,
    step: int,
) -> None:
    """Update one shard of the batch's rows of `table`, and one of `layers[0]`.

    There are as many shards as workers. The moments of `layers[0]` are the next two rows. If
    `is_shared`, both halves of a row get the sum of their gradients.
    """
    workers, _, width = row_gradients.shape
    rule = rule_at(ADAM, rate, step)
    mode = flush_denormals()
    for worker in range(workers):
        for slot in range(counts[worker]):
            upcoming = used[worker, min(slot + _PREFETCH_ROWS, counts[worker] - 1)]
            if upcoming % workers == shard:
                prefetch_all(address(table[upcoming]), table.shape[1])
            item = used[worker, slot]
            if item % workers != shard:
                continue
            gradient = address(row_gradients[worker, slot])
            is_first = True
            for other in range(workers):
                there = slot_of[other, item]
                if other != worker and there < counts[other] and used[other, there] == item:
                    is_first &= other > worker
                    if is_first:
                        theirs = address(row_gradients[other, there])
                        add_scaled(gradient, theirs, np.float32(1), width)
            row = address(table[item])
            for at in range(0, width if is_first else 0, WIDTH):
                summed = load(gradient + at)
                if is_shared:
                    summed = summed + load(gradient + (at + width // 2) % width)
                descend(rule, row + at, width, summed)
    vectors = layers.shape[1] // WIDTH
    for vector in range(shard * vectors // workers, (shard + 1) * vectors // workers):
        at = vector * WIDTH
        summed = load(address(layer_gradients) + at)
        for worker in range(1, workers):
            summed = summed + load(address(layer_gradients[worker]) + at)
        descend(rule, address(layers) + at, layers.shape[1], summed)
    restore_float_mode(mode)
