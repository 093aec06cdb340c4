"""Reading a tile's embeddings, and adding to their gradients.

`user` and `item` are where each row's embeddings begin in the table.
"""

import triton
import triton.language as tl


@triton.jit
def rows_of(
    row: tl.tensor,
    samples: "tuple[tl.tensor, ...]",
    number: tl.tensor,
    count: tl.tensor,
    sizes: "tuple[tl.tensor, ...]",
    plan: tl.constexpr,
) -> "tuple[tl.tensor, ...]":
    """Return the user row, item row, weight and validity mask of each `row` of batch `number`.

    There are `count` samples in all. `sizes` has the size of a batch, and the table's first row of
    a user and of an item.
    """
    sample = row // 2 if plan.loss == "bpr" else row
    at = number * sizes[0] + sample
    live = (sample < sizes[0]) & (at < count)
    users, items, negatives, weights = samples
    user, item = tl.load(users + at, live, 0), tl.load(items + at, live, 0)
    weight = tl.load(weights + at, live, 0.0)
    if plan.loss == "bpr":
        item = tl.where(row % 2 == 0, item, tl.load(negatives + at, live, 0))
        weight = tl.where(row % 2 == 0, tl.abs(weight), -tl.abs(weight))
    return user.to(tl.int64) + sizes[1], item.to(tl.int64) + sizes[2], weight, live


@triton.jit
def factors_of(
    table: tl.tensor, user: tl.tensor, item: tl.tensor, plan: tl.constexpr
) -> "tuple[tl.tensor, ...]":
    """Return the users' factors, the items', and the output's weights on their products."""
    column = tl.arange(0, plan.factor_tile)[None, :]
    user_factors = tl.load(table + user[:, None] + column, column < plan.factors, 0.0)
    item_factors = tl.load(table + item[:, None] + column, column < plan.factors, 0.0)
    if plan.plain_sum:
        output = tl.full((1, plan.factor_tile), 1.0, tl.float32)
    else:
        output = tl.load(table + plan.product_at + column)
    return user_factors, item_factors, output


@triton.jit
def _input_places(
    user: tl.tensor, item: tl.tensor, columns: tl.tensor, plan: tl.constexpr
) -> "tuple[tl.tensor, tl.tensor]":
    """Return the addresses of some columns of the tower's input, and a mask without the padding."""
    within = columns[None, :] % (plan.tiles[0] // 2)
    start = tl.where(columns[None, :] < plan.tiles[0] // 2, user[:, None], item[:, None])
    return start + plan.half_at + within, within < plan.half


@triton.jit
def inputs_of(
    table: tl.tensor, user: tl.tensor, item: tl.tensor, columns: tl.tensor, plan: tl.constexpr
) -> tl.tensor:
    """Return some columns of the tower's input."""
    places, used = _input_places(user, item, columns, plan)
    return tl.load(table + places, used, 0.0)


@triton.jit
def scatter_inputs(
    table: tl.tensor,
    gradients: tl.tensor,
    user: tl.tensor,
    item: tl.tensor,
    columns: tl.tensor,
    delta: tl.tensor,
    live: tl.tensor,
    l2: tl.tensor,
    plan: tl.constexpr,
) -> None:
    """Add `delta`, the gradient of some columns of the tower's input, to the embeddings'."""
    places, used = _input_places(user, item, columns, plan)
    side = columns[None, :] // (plan.tiles[0] // 2)
    scatter(table, gradients, places, delta, used & live, l2 + 1 + 2 * side, plan)


@triton.jit
def scatter(
    table: tl.tensor,
    gradients: tl.tensor,
    places: tl.tensor,
    delta: tl.tensor,
    mask: tl.tensor,
    l2: tl.tensor,
    plan: tl.constexpr,
) -> None:
    """Add `delta` atomically to `gradients`, with the L2 term for one use of an embedding."""
    if plan.penalised:
        delta += tl.load(l2) * tl.load(table + places, mask, 0.0)
    tl.atomic_add(gradients + places, delta, mask, sem="relaxed")
