"""Trains the history network on the device. The host still cuts the batches."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neuralcf.arrays import Array, Weights
from neuralcf.engines.cpu.history.kernels import MASKED
from neuralcf.engines.cpu.history.trainer import Batch, HistoryTrainer
from neuralcf.engines.history import NORM_EPSILON, HistoryNetwork
from neuralcf.engines.network import ADAM_DECAYS, EPSILON
from neuralcf.engines.torch.tensors import download, upload
from neuralcf.timeline import Timeline


class DeviceHistoryTrainer(HistoryTrainer):
    """Between epochs the weights and their moments are on the host, in the CPU's layout."""

    def __init__(
        self, network: HistoryNetwork, n_items: int, *, device: torch.device, **settings: Any
    ) -> None:
        super().__init__(network, n_items, lanes=1, **settings)
        self.device = device

    def epoch(
        self, timeline: Timeline, random: np.random.Generator, advance: Callable[[float], None]
    ) -> float:
        self._table = upload(self.table, self.device).view(len(self.table), 3, -1)
        self._flat = upload(self.flat, self.device)
        loss = super().epoch(timeline, random, advance)
        self.table[:], self.flat[:] = download(self._table.flatten(1)), download(self._flat)
        return loss

    def find_gradients(self, lane: int, batch: Batch) -> float:
        codes = upload(np.concatenate([batch.negatives, batch.sequences.indices]), self.device)
        self._used, slots = torch.unique(codes.long(), return_inverse=True)
        leaves = self._table[self._used, 0].requires_grad_(), self._flat[0].clone().requires_grad_()
        with torch.enable_grad():
            loss = self._loss(batch, slots, *leaves)
        self._gradients = torch.autograd.grad(loss, leaves)
        return loss.item()

    def _loss(self, batch: Batch, slots: Tensor, rows: Tensor, flat: Tensor) -> Tensor:
        """Each example against each row of the batch's sequences, with masks for which count."""

        def column(array: Array) -> Tensor:
            return upload(array[:, None], self.device)

        examples, count = batch.examples, len(batch.negatives)
        firsts = column(np.repeat(batch.sequences.indptr[:-1], np.diff(examples.starts)))
        cuts, stops, own = column(examples.cuts), column(examples.stops), slots[count:]
        places = torch.arange(len(own), device=self.device)  # [rows]
        inputs, outputs = rows.chunk(2, 1)
        known, ages = (places >= firsts) & (places < cuts), (cuts - 1 - places).clamp(min=0)
        sums = [
            functional.normalize(known * decay**ages) @ inputs[own]  # [examples, factors]
            for decay in self.decays.tolist()
        ]
        queries = _queries(self.layers, flat, torch.cat(sums, 1) * upload(batch.mask, self.device))

        so_far = ((places >= firsts) & (places < stops)).float()
        had = so_far @ (own[:, None] == slots[:count]).float() > 0  # [examples, negatives]
        rivals = queries @ outputs[slots[:count]].T + upload(batch.corrections, self.device)
        bar = rivals.masked_fill(had, MASKED).logsumexp(1, keepdim=True)
        losses = functional.softplus(bar - queries @ outputs[own].T)  # [examples, rows]
        return (losses * ((places >= cuts) & (places < stops)) / (stops - cuts)).sum()

    def update(self, lanes: int, each: Callable[..., Iterable[object]] = map) -> None:
        self.steps += 1
        rows = self._table[self._used]
        for state, gradient in zip((rows.movedim(1, 0), self._flat), self._gradients, strict=True):
            _adam(state, gradient, self.learning_rate, int(self.steps[0]))
        self._table[self._used] = rows


def _queries(layout: Weights, flat: Tensor, sums: Tensor) -> Tensor:
    """`flat` has arrays shaped like those of `layout`, end to end."""
    parts = torch.split(flat, [array.size for array in layout.values()])
    w = {name: part.view(layout[name].shape) for name, part in zip(layout, parts, strict=True)}
    x = sums @ w["mix_weight"] + w["mix_bias"]
    x = functional.layer_norm(x, x.shape[1:], eps=NORM_EPSILON)
    return x + torch.relu(x @ w["up_weight"] + w["up_bias"]) @ w["down_weight"] + w["down_bias"]


def _adam(state: Tensor, gradient: Tensor, rate: float, step: int) -> None:
    (weights, squares, means), (mean_decay, square_decay) = state.unbind(), ADAM_DECAYS
    means.lerp_(gradient, 1 - mean_decay)
    squares.lerp_(gradient * gradient, 1 - square_decay)
    spread = (squares / (1 - square_decay**step)).sqrt() + EPSILON
    weights.addcdiv_(means, spread, value=-rate / (1 - mean_decay**step))
