"""Alternating least squares on the device: the CPU's method, for many rows at once."""

from collections.abc import Callable

import torch
from torch import Tensor

from neuralcf.engines.cpu.als.trainer import _STEPS, ALSTrainer, Side
from neuralcf.engines.cpu.threads import weighed_spans
from neuralcf.engines.torch.tensors import download, run_of, upload, upload_pairs

_VALUES_A_JOB = 1 << 27


class DeviceALSTrainer(ALSTrainer):
    """Between half-sweeps the factors are on the host, so the device holds one job's pairs."""

    def __init__(self, n_users: int, n_items: int, factors: int, device: torch.device) -> None:
        super().__init__(n_users, n_items, factors, threads=1)
        self.device = device

    def _solve(self, side: Side, other: Side, advance: Callable[[float], None]) -> float:
        device, size = self.device, self.size
        rows, others = (upload(one.factors[:, :size], device) for one in (side, other))
        gram = others.T @ (others * upload(other.unseen[:, None], device))
        values, vectors = (part.float() for part in torch.linalg.eigh(gram.nan_to_num().double()))
        rows, others, loss = rows @ vectors, others @ vectors, 0.0
        for span in weighed_spans(side.seen.lists.lengths + 4, _VALUES_A_JOB // size):
            lists, places = run_of(side.seen.lists, span)
            owners, codes = upload_pairs(lists, device)
            unseen, l2 = (upload(one[span, None], device) for one in (side.unseen, side.l2))
            weights = upload(side.seen.values[places, None], device)
            diagonal = unseen * values.clamp(min=0) + l2
            loss += _improve(rows[span], diagonal, owners, others[codes], weights)
            advance(lists.size / len(rows) / 2)
        side.factors[:, :size], other.factors[:, :size] = download(rows), download(others)
        return loss


def _improve(x: Tensor, diagonal: Tensor, owners: Tensor, others: Tensor, weights: Tensor) -> float:
    """Preconditioned conjugate gradients on each row of `x`, in place. Returns the rows' loss.

    `owners`, `others` and `weights` have an entry for each seen pair.
    """

    def plus_pairs(start: Tensor, shares: Tensor) -> Tensor:
        return start.index_add(0, owners, weights * shares * others)

    errors = 1 - _dots(x[owners], others)
    loss = (diagonal * x * x).sum() + (weights * errors * errors).sum()
    residual, scales = plus_pairs(-diagonal * x, errors), plus_pairs(diagonal, others)
    direction, previous = torch.zeros_like(x), torch.ones_like(x[:, :1])
    for _ in range(_STEPS):
        size = _dots(residual / scales, residual)
        going = size > 1e-20
        direction = residual / scales + size / previous * direction
        image = plus_pairs(diagonal * direction, _dots(direction[owners], others))
        length, previous = (size / _dots(direction, image)).where(going, 0), size.where(going, 1)
        x += length * direction
        residual -= length * image
        loss -= (length * size).sum()
    return float(loss)


def _dots(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(1, keepdim=True)
