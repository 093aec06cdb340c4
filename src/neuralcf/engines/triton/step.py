"""A training step's gradients in one kernel: gather, forward, loss and backward on a tile of rows.

Gradients are added atomically to a table shaped like that of the weights. Nothing here writes a
weight, so every program sees the same ones.
"""

import triton
import triton.language as tl

from neuralcf.engines.triton import tower
from neuralcf.engines.triton.embeddings import (
    factors_of,
    inputs_of,
    rows_of,
    scatter,
    scatter_inputs,
)
from neuralcf.engines.triton.functions import losses_and_gradients


@triton.jit(do_not_specialize=["number", "count"])
def find_gradients(
    table: tl.tensor,
    gradients: tl.tensor,
    wide: "tuple[tl.tensor, ...] | None",
    samples: "tuple[tl.tensor, ...]",
    number: tl.tensor,
    count: tl.tensor,
    sizes: "tuple[tl.tensor, ...]",
    batch_rows: tl.tensor,
    claims: tl.tensor,
    steps: tl.tensor,
    loss: tl.tensor,
    l2: tl.tensor,
    plan: tl.constexpr,
    rows: tl.constexpr,
) -> None:
    """Add one batch's gradients to `gradients`, and record its embedding rows in `batch_rows`.

    A wide tower has kernels of its own. `wide` then has its last layer's values, and gets the
    deltas.
    """
    row = tl.program_id(0) * rows + tl.arange(0, rows)
    user, item, weight, live = rows_of(row, samples, number, count, sizes, plan)

    # Every use of a table row claims it. One store lands last, and that use updates the row.
    scored = tl.num_programs(0) * rows
    stamp = (tl.load(steps) + number + 1) * (2 * scored)
    tl.store(batch_rows + row, user, live)
    tl.store(batch_rows + scored + row, item, live)
    tl.store(claims + user, stamp + row, live)
    tl.store(claims + item, stamp + scored + row, live)
    user, item = user * plan.width, item * plan.width

    bias_at = plan.product_at + plan.factor_tile
    scores = tl.zeros((rows,), tl.float32) + tl.load(table + bias_at)
    if plan.bias_at > 0:
        scores += tl.load(table + user + plan.bias_at) + tl.load(table + item + plan.bias_at)
    if plan.factors > 0:
        user_factors, item_factors, output = factors_of(table, user, item, plan)
        scores += tl.sum(user_factors * item_factors * output, 1)
    if plan.half > 0:
        columns = tl.arange(0, plan.tiles[0])
        units = tl.arange(0, plan.tiles[plan.depth])
        if wide is None:
            values = tower.forward(table, inputs_of(table, user, item, columns, plan), plan)
            top = values[plan.depth]
        else:
            top_places = tower.grid(row.to(tl.int64), plan.tiles[plan.depth])
            top = tl.load(wide[0] + top_places).to(tl.float32)
        top_at = plan.layers_at[plan.depth] + units
        top_weights = tl.load(table + top_at)[None, :]
        scores += tl.sum(top * top_weights, 1)

    losses, d_scores = losses_and_gradients(scores, weight, plan, rows)
    tl.atomic_add(loss + tl.program_id(0), tl.sum(losses).to(tl.float64), sem="relaxed")
    tl.atomic_add(gradients + bias_at, tl.sum(d_scores), sem="relaxed")
    if plan.bias_at > 0:
        scatter(table, gradients, user + plan.bias_at, d_scores, live, l2, plan)
        scatter(table, gradients, item + plan.bias_at, d_scores, live, l2 + 2, plan)
    d_scores = d_scores[:, None]
    live = live[:, None]
    if plan.half > 0:
        tl.atomic_add(gradients + top_at, tl.sum(top * d_scores, 0), sem="relaxed")
        if wide is None:
            delta = tower.backward(table, gradients, values, d_scores * top_weights, plan)
            scatter_inputs(table, gradients, user, item, columns, delta, live, l2, plan)
        else:
            delta = tower.deltas_of(
                d_scores * top_weights, top, gradients, units, plan, plan.depth - 1
            )
            tl.store(wide[1] + top_places, delta)
    if plan.factors > 0:
        user_factors, item_factors, output = factors_of(table, user, item, plan)
        column = tl.arange(0, plan.factor_tile)
        if not plan.plain_sum:
            sums = tl.sum(user_factors * item_factors * d_scores, 0)
            tl.atomic_add(gradients + plan.product_at + column, sums, sem="relaxed")
        d_scores = d_scores * output
        live = live & (column[None, :] < plan.factors)
        user, item = user[:, None] + column[None, :], item[:, None] + column[None, :]
        scatter(table, gradients, user, d_scores * item_factors, live, l2, plan)
        scatter(table, gradients, item, d_scores * user_factors, live, l2 + 2, plan)
