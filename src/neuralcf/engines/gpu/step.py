"""A training step's gradients in one kernel: gather, forward, loss and backward on a tile of rows.

Gradients are added atomically to a table shaped like that of the weights. Nothing here writes a
weight, so every program sees the same ones.
"""

import triton
import triton.language as tl

from neuralcf.engines.gpu import tower, wide
from neuralcf.engines.gpu.embeddings import factors_of, inputs_of, scatter, scatter_inputs
from neuralcf.engines.gpu.functions import losses_and_slopes


@triton.jit(do_not_specialize=["number", "count"])
def find_gradients(
    table: tl.tensor,
    operands: tl.tensor,
    gradients: tl.tensor,
    traces: "tuple[tl.tensor, ...] | None",
    users: tl.tensor,
    items: tl.tensor,
    rivals: tl.tensor,
    weights: tl.tensor,
    touched: tl.tensor,
    claims: tl.tensor,
    steps: tl.tensor,
    loss: tl.tensor,
    number: tl.tensor,
    count: tl.tensor,
    batch: tl.tensor,
    first_user: tl.tensor,
    first_item: tl.tensor,
    l2: tl.tensor,
    plan: tl.constexpr,
    rows: tl.constexpr,
    strip: tl.constexpr,
) -> None:
    """Work on batch `number` of `count` samples. `wide` explains `operands` and `traces`."""
    row = tl.program_id(0) * rows + tl.arange(0, rows)
    sample = row // 2 if plan.loss == "bpr" else row
    at = number * batch + sample
    live = (sample < batch) & (at < count)
    user, item = tl.load(users + at, live, 0), tl.load(items + at, live, 0)
    weight = tl.load(weights + at, live, 0.0)
    if plan.loss == "bpr":
        item = tl.where(row % 2 == 0, item, tl.load(rivals + at, live, 0))
        weight = tl.where(row % 2 == 0, tl.abs(weight), -tl.abs(weight))
    user, item = user.to(tl.int64) + first_user, item.to(tl.int64) + first_item

    # Of all who claim a table row, one's store lands last, and that one will update the row.
    scored = tl.num_programs(0) * rows
    stamp = (tl.load(steps) + number + 1) * (2 * scored)
    tl.store(touched + row, user, live)
    tl.store(touched + scored + row, item, live)
    tl.store(claims + user, stamp + row, live)
    tl.store(claims + item, stamp + scored + row, live)
    user, item = user * plan.width, item * plan.width

    bias_at = plan.product_at + plan.factor_tile
    scores = tl.zeros((rows,), tl.float32) + tl.load(table + bias_at)
    if plan.bias_at > 0:
        scores += tl.load(table + user + plan.bias_at) + tl.load(table + item + plan.bias_at)
    if plan.factors > 0:
        mine, its, output = factors_of(table, user, item, plan)
        scores += tl.sum(mine * its * output, 1)
    if traces is not None:
        scores += wide.forward(table, operands, traces, user, item, plan, strip)
    elif plan.half > 0:
        columns = tl.arange(0, plan.tiles[0])
        values = tower.forward(table, inputs_of(table, user, item, columns, plan), plan)
        top_at = plan.layers_at[plan.depth] + tl.arange(0, plan.tiles[plan.depth])
        top, top_weights = values[plan.depth], tl.load(table + top_at)[None, :]
        scores += tl.sum(top * top_weights, 1)

    losses, slopes = losses_and_slopes(scores, weight, plan, rows)
    tl.atomic_add(loss + tl.program_id(0), tl.sum(losses).to(tl.float64), sem="relaxed")
    tl.atomic_add(gradients + bias_at, tl.sum(slopes), sem="relaxed")
    if plan.bias_at > 0:
        scatter(table, gradients, user + plan.bias_at, slopes, live, l2, plan)
        scatter(table, gradients, item + plan.bias_at, slopes, live, l2 + 2, plan)
    slopes, live = slopes[:, None], live[:, None]
    if traces is not None:
        wide.backward(table, operands, gradients, traces, user, item, slopes, live, l2, plan, strip)
    elif plan.half > 0:
        tl.atomic_add(gradients + top_at, tl.sum(top * slopes, 0), sem="relaxed")
        delta = tower.backward(table, gradients, values, slopes * top_weights, plan)
        scatter_inputs(table, gradients, user, item, columns, delta, live, l2, plan)
    if plan.factors > 0:
        mine, its, output = factors_of(table, user, item, plan)
        column = tl.arange(0, plan.factor_tile)
        if not plan.plain_sum:
            sums = tl.sum(mine * its * slopes, 0)
            tl.atomic_add(gradients + plan.product_at + column, sums, sem="relaxed")
        slopes, live = slopes * output, live & (column[None, :] < plan.factors)
        user, item = user[:, None] + column[None, :], item[:, None] + column[None, :]
        scatter(table, gradients, user, slopes * its, live, l2, plan)
        scatter(table, gradients, item, slopes * mine, live, l2 + 2, plan)
