"""The losses and the penalty that a training step descends along."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from neuralcf.engines.network import Recipe
from neuralcf.engines.torch.networks import NCF


def log_probability(output: str, scores: Tensor) -> Tensor:
    return logsigmoid(scores) if output == "logistic" else torch.special.log_ndtr(scores)


def pointwise_losses(recipe: Recipe, scores: Tensor, labels: Tensor) -> Tensor:
    if recipe.output == "identity":
        return (scores - labels).square()
    yes, no = log_probability(recipe.output, scores), log_probability(recipe.output, -scores)
    if recipe.loss == "squared":
        return (yes.exp() - labels).square()
    return -(labels * yes + (1 - labels) * no)


def pairwise_losses(recipe: Recipe, positives: Tensor, rivals: Tensor) -> Tensor:
    return -log_probability(recipe.output, positives - rivals)


def penalty(model: NCF, recipe: Recipe, users: Tensor, items: Tensor, samples: int) -> Tensor:
    """L2, halved so that its gradient is `l2 * weight`.

    An embedding pays each time that it is scored, averaged over the batch's `samples`. With dense
    updates every embedding pays once a step, like the hidden layers.
    """
    total = torch.zeros(())
    for side, rows, l2 in ("user", users, recipe.user_l2), ("item", items, recipe.item_l2):
        for table, strength in ("factors", l2[0]), ("bias", l2[0]), ("embeddings", l2[1]):
            if (name := f"{side}_{table}") in model.weights:
                squares = model.weights[name].square()
                paid = squares.sum() if recipe.dense_updates else squares[rows].sum() / samples
                total = total + strength * paid
    for name, strength in zip(model.network.hidden, recipe.hidden_l2, strict=False):
        total = total + strength * model.weights[f"{name}_weight"].square().sum()
    return total / 2
