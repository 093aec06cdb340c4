"""Training any encoder and interaction function by autograd, on one device or on several."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import islice, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neuralcf.arrays import CSR, Array, Codes, Floats, Weights
from neuralcf.engines.cpu.sampling import new_key
from neuralcf.engines.cpu.threads import spans
from neuralcf.engines.network import Recipe
from neuralcf.engines.process_group import ProcessGroup
from neuralcf.engines.torch.composed import Composed, seeded
from neuralcf.engines.torch.cuda_graphs import Replay
from neuralcf.engines.torch.graph import GraphEncoder
from neuralcf.engines.torch.objective import pairwise_losses, pointwise_losses
from neuralcf.engines.torch.optimizers import Optimizer
from neuralcf.engines.torch.sampling import Sampler, Samples
from neuralcf.engines.torch.tensors import download, launching_on, upload
from neuralcf.engines.torch.threads import torch_threads
from neuralcf.engines.trainer import Trainer

# Up to this many rows for each row of a batch, a table is quicker to update whole than sparsely.
_DENSE_ROWS_PER_BATCH_ROW = 8
# With fewer batch rows than this for each, more PyTorch threads cost more than they save.
_ROWS_PER_THREAD = 1024
_BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm


class AutogradTrainer(Trainer):
    """Trains a `Composed` model with sampled negatives, data-parallel over `group`.

    `capturable` is False if the model has user-supplied code. That may do anything in Python, which
    rules out CUDA graphs.
    """

    def __init__(
        self,
        model: Composed,
        recipe: Recipe,
        device: Any,
        threads: int,
        group: ProcessGroup,
        capturable: bool = True,
    ) -> None:
        self.device = device or torch.device("cpu")
        self.model = model.to(self.device)
        self.recipe = recipe
        self.threads = threads
        self.group = group
        self.batch = recipe.samples_per_batch
        self.is_on_gpu = self.device.type == "cuda"
        encoder = model.encoder
        if not (recipe.dense_updates or isinstance(encoder, GraphEncoder)):
            for ids in encoder.user, encoder.item:
                ids.sparse = (
                    group.size > 1
                    or len(ids.weight) > _DENSE_ROWS_PER_BATCH_ROW * recipe.batch_size
                )
        self.tables: list[Tensor] = [
            ids.weight for ids in (encoder.user, encoder.item) if ids.sparse
        ]
        learned = (weight for weight in model.parameters() if weight.requires_grad)
        self.dense: list[Tensor] = [
            weight for weight in learned if all(weight is not table for table in self.tables)
        ]
        self.optimizer = Optimizer(recipe, self.dense, self.tables)
        is_fixed = capturable and group.size == 1 and not self.tables and recipe.optimizer == "adam"
        self.replays = self.is_on_gpu and is_fixed

    def weights(self) -> Weights:
        with self._running(0):
            return self.model.weights()

    def load(self, weights: Weights) -> None:
        with self._running(0):
            self.model.load(weights)

    def _live(self) -> list[Tensor]:
        return [*self.model.state_dict().values(), *self.optimizer.state()]

    def state(self) -> list[Array]:
        return [download(tensor) for tensor in self._live()]

    def restore(self, arrays: list[Array]) -> None:
        for tensor, array in zip(self._live(), arrays, strict=True):
            tensor.copy_(torch.tensor(array).view(tensor.shape))

    def epoch(
        self,
        seen: CSR,
        confidences: Floats,
        random: np.random.Generator,
        advance: Callable[[float], None],
        user_contexts: tuple[Codes, Codes] | None = None,
    ) -> float:
        """Train on each positive and on fresh negatives. Returns the mean loss of a sample.

        With context features, a row of `seen` is a (user, context) pair. `user_contexts` then has
        each row's user and each row's context.
        """
        n_items = len(self.model.encoder.item.weight)
        sampler = Sampler(seen, confidences, n_items, self.recipe, self.device)
        total = self.group.total(sampler.rows)
        steps = math.ceil(total / self.batch)
        loss = torch.zeros((), device=self.device)
        random = np.random.default_rng([new_key(random), self.group.rank])
        rank_batch = math.ceil(sampler.rows / steps) if self.group.size > 1 else self.batch
        lookup = (
            None
            if user_contexts is None
            else [upload(codes, self.device) for codes in user_contexts]
        )
        staged = Samples.blank(self.batch if self.replays else 0, self.device)
        replay = Replay(self.device)

        def step(batch: Samples) -> None:
            loss.add_(self.find_gradients(batch, lookup))
            self.optimizer.step()

        with self._running(new_key(random)), launching_on(self.device):
            self.model.train()
            for batch in islice(self._batches(sampler, rank_batch, random), steps):
                if self.replays and len(batch.users) == self.batch:
                    staged.fill(batch)
                    replay(partial(step, staged))
                else:
                    step(batch)
                advance(1 / steps)
        return self.group.total(float(loss)) * self.batch / max(1, total)

    def _batches(
        self, sampler: Sampler, size: int, random: np.random.Generator
    ) -> Iterator[Samples]:
        """Yield an epoch's batches, then empty ones if distributed: every rank takes every step."""
        rest = nothing = Samples.blank(0, self.device)
        for chunk in sampler.epoch(random):
            if len(rest.users):
                both = zip(rest, chunk, strict=True)
                chunk = Samples(*(None if b is None else torch.cat([a, b]) for a, b in both))  # type: ignore[arg-type,list-item]
            whole = len(chunk.users) // size * size
            yield from map(chunk.take, spans(whole, size))
            rest = chunk.take(slice(whole, None))
        if len(rest.users):
            yield rest
        if self.group.size > 1:
            yield from repeat(nothing)

    def find_gradients(self, batch: Samples, user_contexts: list[Tensor] | None = None) -> Tensor:
        """Compute the gradients, summed over all ranks. Returns this rank's part of the loss."""
        users = batch.users
        items = batch.items
        recipe = self.recipe
        pairwise = recipe.loss == "bpr"
        if pairwise and batch.negatives is not None:
            users, items = users.repeat(2), torch.cat([items, batch.negatives])
        contexts = None
        if user_contexts:
            users, contexts = (codes[users] for codes in user_contexts)
        encoder = self.model.encoder
        user, item, regularised = encoder(users, items, contexts)
        with (
            _norms_frozen(self.model) if len(users) == 1 else nullcontext(),
            torch.autocast(self.device.type, torch.bfloat16, self.is_on_gpu),
        ):
            scores = self.model(user, item).float()
        if pairwise:
            losses = pairwise_losses(recipe, *scores.view(2, len(batch.users)))
        else:
            losses = pointwise_losses(recipe, scores, (batch.weights > 0).float())
        loss = (losses * batch.weights.abs()).sum() / self.batch
        scale = 1 / self.batch
        if recipe.dense_updates:
            regularised = (encoder.user.weight, encoder.item.weight)
            scale = 1 / self.group.size
        # What does not depend on the batch must count once, not once for each rank.
        penalty = (
            self.model.penalty(recipe, regularised[0], regularised[1], scale * self.group.size)
            / self.group.size
        )
        (loss + penalty).backward()  # type: ignore[no-untyped-call]
        self.group.sum_gradients(self.dense, self.tables)
        return loss.detach()

    @contextmanager
    def _running(self, seed: int) -> Iterator[None]:
        threads = min(self.threads, 1 + self.recipe.batch_size // _ROWS_PER_THREAD)
        with seeded(seed, self.device), torch_threads(threads):
            yield


@contextmanager
def _norms_frozen(model: nn.Module) -> Iterator[None]:
    """Make batch normalisation use its running statistics, since a lone row has no variance."""
    norms = [one for one in model.modules() if isinstance(one, _BATCH_NORMS) and one.training]
    for norm in norms:
        norm.eval()
    try:
        yield
    finally:
        for norm in norms:
            norm.train()
