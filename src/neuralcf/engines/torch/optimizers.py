"""PyTorch's optimisers for dense weights, and the same rules for the touched rows of a table."""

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
    def __init__(self, recipe: Recipe, dense: list[Tensor], tables: list[Tensor]) -> None:
        self.recipe, self.tables, self.steps = recipe, tables, torch.zeros(1)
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
        dense = [tensor for own in self.dense.state.values() for tensor in own.values()]
        return [self.steps, *self.moments, *(one for one in dense if isinstance(one, Tensor))]

    @torch.no_grad()
    def step(self) -> None:
        self.steps += 1
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            # Fused Adam needs this only inside a CUDA graph, and outside one it warns of it.
            self.dense.param_groups[0]["capturable"] = torch.cuda.is_current_stream_capturing()
        self.dense.step()
        self.dense.zero_grad()
        for table, moments, compiled in zip(self.tables, self.moments, self.compiled, strict=True):
            gradient, table.grad = table.grad, None
            if gradient is not None and compiled:
                touched = gradient._indices()[0].numpy(), gradient._values().contiguous().numpy()
                compiled.step(*touched, int(self.steps))
            elif gradient is not None:
                rows = (gradient := gradient.coalesce()).indices()[0]
                direction = self._direction(gradient.values(), rows, *moments.unbind(1))
                table.index_add_(0, rows, direction, alpha=-self.recipe.learning_rate)

    def _direction(self, gradient: Tensor, rows: Tensor, squares: Tensor, means: Tensor) -> Tensor:
        def averaged(moments: Tensor, values: Tensor, keep: float, take: float) -> Tensor:
            result = moments.index_select(0, rows).mul_(keep).add_(values, alpha=take)
            moments.index_copy_(0, rows, result)
            return result

        rule, step = self.recipe.optimizer, float(self.steps)
        if rule == "sgd":
            return gradient
        keep = {"adam": ADAM_DECAYS[1], "rmsprop": RMSPROP_DECAY, "adagrad": 1}[rule]
        sizes = averaged(squares, gradient.square(), keep, 1 - keep or 1)
        if rule == "adam":
            first = ADAM_DECAYS[0]
            gradient = averaged(means, gradient, first, 1 - first) / (1 - first**step)
            sizes /= 1 - keep**step
        return gradient / sizes.sqrt_().add_(EPSILON)
