"""Reference definitions of the losses and of the L2 penalty."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from neuralcf.engines.network import Recipe
from neuralcf.engines.torch.networks import NCF


def log_probability(output: str, scores: Tensor) -> Tensor:
    """Return the log probability of a positive, under the logistic or the probit output."""
    return logsigmoid(scores) if output == "logistic" else torch.special.log_ndtr(scores)


def pointwise_losses(recipe: Recipe, scores: Tensor, labels: Tensor) -> Tensor:
    """Return each score's log loss or squared error against its label of 0 or 1."""
    if recipe.output == "identity":
        return (scores - labels).square()
    yes, no = log_probability(recipe.output, scores), log_probability(recipe.output, -scores)
    if recipe.loss == "squared":
        return (yes.exp() - labels).square()
    return -(labels * yes + (1 - labels) * no)


def pairwise_losses(recipe: Recipe, positives: Tensor, negatives: Tensor) -> Tensor:
    """Return the BPR loss of each positive's score against its negative's."""
    return -log_probability(recipe.output, positives - negatives)


def penalty(model: NCF, recipe: Recipe, users: Tensor, items: Tensor, samples: int) -> Tensor:
    """Return the L2 penalty, halved so that its gradient is `l2 * weight`.

    An embedding is penalised each time that it is scored, averaged over the batch's `samples`. With
    dense updates every embedding is penalised once a step, like the hidden layers.
    """
    total = torch.zeros(())
    for side, rows, l2 in ("user", users, recipe.user_l2), ("item", items, recipe.item_l2):
        for table, strength in ("factors", l2[0]), ("bias", l2[0]), ("embeddings", l2[1]):
            if (name := f"{side}_{table}") in model.weights:
                squares = model.weights[name].square()
                penalised = squares.sum() if recipe.dense_updates else squares[rows].sum() / samples
                total = total + strength * penalised
    for name, strength in zip(model.network.hidden, recipe.hidden_l2, strict=False):
        total = total + strength * model.weights[f"{name}_weight"].square().sum()
    return total / 2
