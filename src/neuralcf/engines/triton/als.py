"""Alternating least squares on the device: the CPU's method, for many rows at once."""

from collections.abc import Callable

import torch
from torch import Tensor

from neuralcf.engines.cpu.als.trainer import CG_STEPS, CG_TOLERANCE, ROW_COST, ALSTrainer, Side
from neuralcf.engines.cpu.threads import weighted_spans
from neuralcf.engines.torch.tensors import download, run_of, upload, upload_pairs

# Bounds each temporary tensor of a job at 512 MB of the device.
_VALUES_PER_JOB = 1 << 27


class DeviceALSTrainer(ALSTrainer):
    """Trains iALS on a GPU. Between half-sweeps the factors are on the host."""

    def __init__(self, n_users: int, n_items: int, factors: int, device: torch.device) -> None:
        super().__init__(n_users, n_items, factors, threads=1)
        self.device = device

    def _solve(self, side: Side, other: Side, advance: Callable[[float], None]) -> float:
        device = self.device
        size = self.size
        rows, others = (upload(one.factors[:, :size], device) for one in (side, other))
        gram = others.T @ (others * upload(other.unseen[:, None], device))
        values, vectors = (part.float() for part in torch.linalg.eigh(gram.nan_to_num().double()))
        rows = rows @ vectors
        others = others @ vectors
        loss = 0.0
        for span in weighted_spans(side.seen.lists.lengths + ROW_COST, _VALUES_PER_JOB // size):
            lists, positions = run_of(side.seen.lists, span)
            pair_rows, indices = upload_pairs(lists, device)
            unseen, l2 = (upload(one[span, None], device) for one in (side.unseen, side.l2))
            weights = upload(side.seen.values[positions, None], device)
            diagonal = unseen * values.clamp(min=0) + l2
            loss += _improve(rows[span], diagonal, pair_rows, others[indices], weights)
            advance(lists.size / len(rows) / 2)
        side.factors[:, :size] = download(rows)
        other.factors[:, :size] = download(others)
        return loss


def _improve(
    x: Tensor, diagonal: Tensor, pair_rows: Tensor, others: Tensor, weights: Tensor
) -> float:
    """Improve each row of `x` in place by preconditioned conjugate gradients. Returns the loss.

    `pair_rows`, `others` and `weights` have an entry for each seen pair.
    """

    def plus_pairs(start: Tensor, coefficients: Tensor) -> Tensor:
        return start.index_add(0, pair_rows, weights * coefficients * others)

    errors = 1 - _dots(x[pair_rows], others)
    loss = (diagonal * x * x).sum() + (weights * errors * errors).sum()
    residual = plus_pairs(-diagonal * x, errors)
    scales = plus_pairs(diagonal, others)
    direction = torch.zeros_like(x)
    previous = torch.ones_like(x[:, :1])
    for _ in range(CG_STEPS):
        size = _dots(residual / scales, residual)
        unsolved = size > CG_TOLERANCE
        direction = residual / scales + size / previous * direction
        image = plus_pairs(diagonal * direction, _dots(direction[pair_rows], others))
        length = (size / _dots(direction, image)).where(unsolved, 0)
        previous = size.where(unsolved, 1)
        x += length * direction
        residual -= length * image
        loss -= (length * size).sum()
    return float(loss)


def _dots(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(1, keepdim=True)
