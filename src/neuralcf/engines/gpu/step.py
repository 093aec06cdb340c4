"""A training step's gradients in one kernel: gather, forward, loss and backward on a tile of rows.

Gradients are added atomically to a table shaped like that of the weights. Nothing here writes a
weight, so every program sees the same ones.
"""

import triton
import triton.language as tl

from neuralcf.engines.gpu.functions import losses_and_slopes
from neuralcf.engines.gpu.tower import backward, forward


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
) -> None:
    """Work on batch `number` of `count` samples. `tower` explains `operands` and `traces`."""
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
        mine, its, output = _factors(table, user, item, plan)
        scores += tl.sum(mine * its * output, 1)
    if plan.half > 0:
        places, used = _inputs(user, item, plan)
        values = forward(table, operands, tl.load(table + places, used, 0.0), traces, plan)
        top_at = plan.layers_at[plan.depth] + tl.arange(0, plan.tiles[plan.depth])
        top, top_weights = values[plan.depth], tl.load(table + top_at)[None, :]
        scores += tl.sum(top * top_weights, 1)

    losses, slopes = losses_and_slopes(scores, weight, plan, rows)
    tl.atomic_add(loss, tl.sum(losses).to(tl.float64), sem="relaxed")
    tl.atomic_add(gradients + bias_at, tl.sum(slopes), sem="relaxed")
    if plan.bias_at > 0:
        _scatter(table, gradients, user + plan.bias_at, slopes, live, l2, plan)
        _scatter(table, gradients, item + plan.bias_at, slopes, live, l2 + 2, plan)
    slopes, live = slopes[:, None], live[:, None]
    if plan.half > 0:
        tl.atomic_add(gradients + top_at, tl.sum(top * slopes, 0), sem="relaxed")
        delta = backward(operands, gradients, values, slopes * top_weights, traces, plan)
        side = tl.arange(0, plan.tiles[0])[None, :] // (plan.tiles[0] // 2)
        _scatter(table, gradients, places, delta, used & live, l2 + 1 + 2 * side, plan)
    if plan.factors > 0:
        mine, its, output = _factors(table, user, item, plan)
        column = tl.arange(0, plan.factor_tile)
        if not plan.plain_sum:
            sums = tl.sum(mine * its * slopes, 0)
            tl.atomic_add(gradients + plan.product_at + column, sums, sem="relaxed")
        slopes, live = slopes * output, live & (column[None, :] < plan.factors)
        user, item = user[:, None] + column[None, :], item[:, None] + column[None, :]
        _scatter(table, gradients, user, slopes * its, live, l2, plan)
        _scatter(table, gradients, item, slopes * mine, live, l2 + 2, plan)


@triton.jit
def _factors(
    table: tl.tensor, user: tl.tensor, item: tl.tensor, plan: tl.constexpr
) -> "tuple[tl.tensor, ...]":
    """The users' factors, the items', and the output's weights on their products."""
    column = tl.arange(0, plan.factor_tile)[None, :]
    mine = tl.load(table + user[:, None] + column, column < plan.factors, 0.0)
    its = tl.load(table + item[:, None] + column, column < plan.factors, 0.0)
    if plan.plain_sum:
        output = tl.full((1, plan.factor_tile), 1.0, tl.float32)
    else:
        output = tl.load(table + plan.product_at + column)
    return mine, its, output


@triton.jit
def _inputs(user: tl.tensor, item: tl.tensor, plan: tl.constexpr) -> "tuple[tl.tensor, tl.tensor]":
    """Where the tower's input lies, and which of its columns are there."""
    column = tl.arange(0, plan.tiles[0])[None, :]
    within = column % (plan.tiles[0] // 2)
    owner = tl.where(column < plan.tiles[0] // 2, user[:, None], item[:, None])
    return owner + plan.half_at + within, within < plan.half


@triton.jit
def _scatter(
    table: tl.tensor,
    gradients: tl.tensor,
    places: tl.tensor,
    delta: tl.tensor,
    mask: tl.tensor,
    l2: tl.tensor,
    plan: tl.constexpr,
) -> None:
    """Add to the embeddings' gradients. An embedding pays its L2 each time that it is scored."""
    if plan.penalised:
        delta += tl.load(l2) * tl.load(table + places, mask, 0.0)
    tl.atomic_add(gradients + places, delta, mask, sem="relaxed")
