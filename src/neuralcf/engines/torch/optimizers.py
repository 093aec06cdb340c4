"""PyTorch's optimisers for dense weights, and the same rules as sparse updates of a table."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, optim

from neuralcf.engines.cpu.network.sparse_updates import SparseUpdates
from neuralcf.engines.network import ADAM_DECAYS, EPSILON, RMSPROP_DECAY, Recipe

_DENSE: dict[str, Callable[..., optim.Optimizer]] = {
    "adam": partial(optim.Adam, betas=ADAM_DECAYS, eps=EPSILON, fused=True),
    "adagrad": partial(optim.Adagrad, eps=EPSILON),
    "rmsprop": partial(optim.RMSprop, alpha=RMSPROP_DECAY, eps=EPSILON),
    "sgd": optim.SGD,
}


class Optimizer:
    """Updates `dense` parameters whole, and of the embedding `tables` only a batch's rows."""

    def __init__(self, recipe: Recipe, dense: list[Tensor], tables: list[Tensor]) -> None:
        self.recipe = recipe
        self.tables = tables
        self.steps = torch.zeros(1)
        self.moments = [table.new_zeros(len(table), 2, table.shape[1]) for table in tables]
        self.compiled = [
            SparseUpdates(table.detach().numpy(), moments.numpy(), recipe) if table.is_cpu else None
            for table, moments in zip(tables, self.moments, strict=True)
        ]
        """On a CPU, PyTorch takes several times as long to pick rows out and put them back."""
        self.dense = _DENSE[recipe.optimizer]([{"params": dense}], lr=recipe.learning_rate)
        # A step along no gradient makes the state, so that a checkpoint can be copied into it.
        for weight in dense:
            weight.grad = torch.zeros_like(weight)
        self.dense.step()
        self.dense.zero_grad()
        for tensor in self.state():
            tensor.zero_()

    def state(self) -> list[Tensor]:
        """Return the live tensors that a checkpoint must hold."""
        dense = [tensor for own in self.dense.state.values() for tensor in own.values()]
        return [self.steps, *self.moments, *(one for one in dense if isinstance(one, Tensor))]

    @torch.no_grad()
    def step(self) -> None:
        """Update all parameters by their gradients, and clear those."""
        self.steps += 1
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            # Fused Adam needs this only inside a CUDA graph, and outside one it warns of it.
            self.dense.param_groups[0]["capturable"] = torch.cuda.is_current_stream_capturing()
        self.dense.step()
        self.dense.zero_grad()
        for table, moments, compiled in zip(self.tables, self.moments, self.compiled, strict=True):
            gradient = table.grad
            table.grad = None
            if gradient is None:
                continue
            if compiled:
                rows = gradient._indices()[0].numpy()
                compiled.step(rows, gradient._values().contiguous().numpy(), int(self.steps))
            else:
                self._update_rows(table, moments, gradient.coalesce())

    def _update_rows(self, table: Tensor, moments: Tensor, gradient: Tensor) -> None:
        rows = gradient.indices()[0]
        direction = gradient.values()
        if self.recipe.optimizer != "sgd":
            own = moments.index_select(0, rows)
            direction = adaptive_direction(
                self.recipe.optimizer, direction, own[:, 0], own[:, 1], int(self.steps)
            )
            moments.index_copy_(0, rows, own)
        table.index_add_(0, rows, direction, alpha=-self.recipe.learning_rate)


def adaptive_direction(
    optimizer: str, gradient: Tensor, squares: Tensor, means: Tensor, step: int
) -> Tensor:
    """Return what Adam, RMSprop or Adagrad subtracts from the weights, at a learning rate of 1.

    The moments `squares` and `means` are updated in place, and `step` counts from 1. This serves
    updates of only some rows, with state in our own layout, which `torch.optim` does not offer.
    """
    if optimizer == "adagrad":
        squares.add_(gradient.square())
    elif optimizer == "rmsprop":
        squares.mul_(RMSPROP_DECAY).add_(gradient.square(), alpha=1 - RMSPROP_DECAY)
    else:
        beta1, beta2 = ADAM_DECAYS
        means.mul_(beta1).add_(gradient, alpha=1 - beta1)
        squares.mul_(beta2).add_(gradient.square(), alpha=1 - beta2)
        gradient = means / (1 - beta1**step)
        squares = squares / (1 - beta2**step)
    return gradient / squares.sqrt().add_(EPSILON)
