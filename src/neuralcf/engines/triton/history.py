"""Training the history network on the device. The host cuts the batches of many steps at a time."""

import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from torch import Tensor

from neuralcf.arrays import CSR, Array, Codes, Floats, Offsets, Weights
from neuralcf.engines.cpu.history.examples import MASKED, Examples, draw_negatives
from neuralcf.engines.cpu.history.trainer import EpochPlan, HistoryTrainer
from neuralcf.engines.cpu.network.tower import MASK_OFFSETS
from neuralcf.engines.cpu.simd.memory import padded
from neuralcf.engines.cpu.threads import pool_of, spans
from neuralcf.engines.history import HistoryNetwork
from neuralcf.engines.torch.tensors import download, launching_on, upload
from neuralcf.engines.triton.functions import constant
from neuralcf.engines.triton.history_kernels import EXAMPLES, Shape, find_gradients, update
from neuralcf.engines.triton.layout import tile_for

# Bounds the table of which user has which negative at 512 MB of the device.
_SCORES_PER_CHUNK = 1 << 27
_MAX_STEPS_PER_CHUNK = 256
# So many threads cut batches as quickly as the device takes them.
_CUTTING_THREADS = 3
# The most values in a strip of a matrix, and in one program of the update.
_VALUES_PER_STRIP = 4096
_VALUES_PER_UPDATE = 1024


class Batches(NamedTuple):
    """The batches of consecutive steps, end to end."""

    sequences: CSR
    examples: Examples
    steps: Offsets
    """Step n has the sequences from `steps[n]` to `steps[n + 1]`."""
    negatives: Codes
    """A sorted row for each step. It is padded with its last item, whose `corrections` mask it."""
    corrections: Floats
    masks_at: Offsets
    """Where each step's dropout begins in the epoch's pool of masks."""


class DeviceHistoryTrainer(HistoryTrainer):
    """Trains History on a GPU, where its state stays in the CPU's layout."""

    def __init__(
        self, network: HistoryNetwork, n_items: int, *, device: torch.device, **settings: Any
    ) -> None:
        super().__init__(network, n_items, workers=1, **settings)
        self.device = device
        tile = tile_for(self.factors)
        strip = math.gcd(self.factors, 64, max(16, _VALUES_PER_STRIP // tile))
        negatives = padded(min(self.negatives, n_items), strip)
        layers_at = tuple(accumulate((one.size for one in self.layers.values()), initial=0))
        self.shape = Shape(self.factors, tile, strip, len(self.decays), negatives, layers_at[:-1])
        self._table, self._flat = (
            torch.zeros(array.shape, dtype=torch.float32, device=device)
            for array in (self.table, self.flat)
        )
        self._gradients = self._table.new_zeros(n_items, 2 * self.factors)
        self._flat_gradients = torch.zeros_like(self._flat[0])

    def _tensors(self) -> dict[str, Tensor]:
        """Return a view of each weight."""
        embeddings = self._table[:, : 2 * self.factors].chunk(2, 1)
        layers = torch.split(self._flat[0], [one.size for one in self.layers.values()])
        views = zip(self.views().items(), (*embeddings, *layers), strict=True)
        return {name: tensor.view(array.shape) for (name, array), tensor in views}

    def weights(self) -> Weights:
        return {name: download(tensor) for name, tensor in self._tensors().items()}

    def load(self, weights: Weights) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(upload(weights[name], self.device))

    def state(self) -> list[Array]:
        return [download(self._table), download(self._flat), self.steps.copy(), self.epochs.copy()]

    def restore(self, arrays: list[Array]) -> None:
        table, flat, self.steps[:], self.epochs[:] = arrays
        self._table.copy_(torch.tensor(table))
        self._flat.copy_(torch.tensor(flat))

    def take_steps(
        self, plan: EpochPlan, random: np.random.Generator, advance: Callable[[float], None]
    ) -> float:
        spare = EXAMPLES * len(self.decays) * self.factors  # For a last program's empty places.
        masks = upload(np.pad(plan.masks, (0, spare)), self.device)
        per_chunk = _SCORES_PER_CHUNK // (self.batch_size * self.shape.negatives)
        chunks = list(spans(len(plan.jobs), min(per_chunk, _MAX_STEPS_PER_CHUNK)))
        losses = []
        ahead: deque[Future[Batches]] = deque()

        def train_on_oldest() -> None:
            batches = ahead.popleft().result()
            losses.append(self.train(batches, masks, lambda: advance(1 / len(plan.jobs))))

        with pool_of(_CUTTING_THREADS) as pool:
            for chunk, seed in zip(chunks, random.integers(2**63, size=len(chunks)), strict=True):
                ahead.append(pool.submit(self._batches, plan, chunk, np.random.default_rng(seed)))
                if len(ahead) > _CUTTING_THREADS:
                    train_on_oldest()
            while ahead:
                train_on_oldest()
        return float(sum(losses))

    def _batches(self, plan: EpochPlan, chunk: slice, random: np.random.Generator) -> Batches:
        """Return a batch for each of some jobs."""
        jobs = plan.jobs[chunk]
        sequences, examples = self.cut(plan, np.concatenate(jobs), random)
        negatives = np.empty((len(jobs), self.shape.negatives), np.int32)
        corrections = np.full(negatives.shape, MASKED, np.float32)
        for step in range(len(jobs)):
            items, own = draw_negatives(plan.cumulative, self.negatives, random)
            negatives[step] = items[-1]
            negatives[step, : len(items)] = items
            corrections[step, : len(items)] = own
        steps = np.cumsum([0, *map(len, jobs)])
        masks_at = random.integers(MASK_OFFSETS, size=len(jobs))
        return Batches(sequences, examples, steps, negatives, corrections, masks_at)

    def train(self, batches: Batches, masks: Tensor, advance: Callable[[], None]) -> Tensor:
        """Take a step for each batch. Returns the sum of the examples' losses."""
        tensors, used, used_bounds = self._uploaded(batches)
        bounds = batches.examples.starts[batches.steps]
        programs = triton.cdiv(int(np.diff(bounds).max()), EXAMPLES)
        pitch = len(self.decays) * self.factors + self.shape.negatives
        scratch = masks.new_empty(programs * EXAMPLES, pitch)
        losses = masks.new_zeros(programs, dtype=torch.float64)
        state = self._table, self._gradients, self._flat, self._flat_gradients
        inputs = tensors, masks, upload(self.decays, self.device), scratch, losses
        shape = constant(self.shape)
        rows = max(1, _VALUES_PER_UPDATE // (2 * self.shape.tile))
        flat_programs = triton.cdiv(len(self._flat_gradients), rows * 2 * self.shape.tile)
        with launching_on(self.device):
            for step, mask_at in enumerate(batches.masks_at.tolist()):
                first, end = bounds[step : step + 2].tolist()
                find_gradients[(-((first - end) // EXAMPLES),)](
                    *state, *inputs, first, end, step, mask_at, shape, num_stages=1
                )
                self.steps += 1
                first, end = used_bounds[step : step + 2]
                rule = int(self.steps[0]), float(self.learning_rate)
                update[(flat_programs - (first - end) // rows,)](
                    *state, used, first, end, *rule, shape, self.shared, rows
                )
                advance()
        return losses.sum()

    def _uploaded(self, batches: Batches) -> tuple[tuple[Tensor, ...], Tensor, list[int]]:
        """Return the batches as the kernel takes them, each step's distinct items, and bounds."""
        device = self.device
        n_items = len(self.table)
        starts, items = (upload(array, device) for array in batches.sequences)
        firsts, cuts, stops = (upload(array, device) for array in batches.examples)
        negatives = upload(batches.negatives, device)
        owners = torch.repeat_interleave(starts.diff(), output_size=len(items))
        users = torch.repeat_interleave(firsts.diff(), output_size=len(cuts))

        # Keys order items by step. For each user and negative, find the first row that has it.
        bases = torch.arange(len(negatives) + 1, device=device) * n_items
        keys = bases[:-1].repeat_interleave(upload(np.diff(batches.steps), device))[owners] + items
        negative_keys = (bases[:-1, None] + negatives).flatten()
        slots = torch.searchsorted(negative_keys, keys).clamp_(max=len(negative_keys) - 1)
        rows = torch.arange(len(items), dtype=torch.int32, device=device)
        rows = rows.where(negative_keys[slots] == keys, len(items))
        width = negatives.shape[1]
        first_seen = rows.new_full([batches.sequences.size * width], len(items))
        first_seen.scatter_reduce_(0, owners * width + slots % width, rows, "amin")

        used = torch.unique(torch.cat([keys, negative_keys]))
        corrections = upload(batches.corrections, device)
        positions = (one.int() for one in (starts, cuts, stops))
        tensors = items, users, *positions, negatives, corrections, first_seen
        return tensors, used % n_items, torch.searchsorted(used, bases).tolist()
