"""Trains any encoder and interaction function by autograd, on one device or on several."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain, islice, repeat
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

_ROWS_A_BATCH_ROW = 8  # Up to here, updating a whole table is quicker than picking out its rows.
_ROWS_A_THREAD = 1024
_BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm


class AutogradTrainer(Trainer):
    def __init__(
        self,
        model: Composed,
        recipe: Recipe,
        device: Any,
        threads: int,
        group: ProcessGroup,
        is_ours: bool = True,
    ) -> None:
        """Others' code may do anything in Python, which a replayed graph would leave out."""
        self.device = device or torch.device("cpu")
        self.model, self.recipe = model.to(self.device), recipe
        self.threads, self.group = threads, group
        self.batch = max(1, recipe.batch_size // (1 + (recipe.loss == "bpr")))
        self.is_on_gpu, encoder = self.device.type == "cuda", model.encoder
        if not (recipe.dense_updates or isinstance(encoder, GraphEncoder)):
            for ids in encoder.user, encoder.item:
                ids.sparse = (
                    group.size > 1 or len(ids.weight) > _ROWS_A_BATCH_ROW * recipe.batch_size
                )
        self.tables: list[Tensor] = [
            ids.weight for ids in (encoder.user, encoder.item) if ids.sparse
        ]
        learned = (one for one in model.parameters() if one.requires_grad)
        self.dense: list[Tensor] = [
            one for one in learned if all(one is not t for t in self.tables)
        ]
        self.optimizer = Optimizer(recipe, self.dense, self.tables)
        is_fixed = is_ours and group.size == 1 and not self.tables and recipe.optimizer == "adam"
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
        askers: tuple[Codes, Codes] | None = None,
    ) -> float:
        """With context, `seen` has a list for each user and occasion, which `askers` names."""
        n_items = len(self.model.encoder.item.weight)
        sampler = Sampler(seen, confidences, n_items, self.recipe, self.device)
        total = self.group.total(sampler.rows)
        steps, loss = math.ceil(total / self.batch), torch.zeros((), device=self.device)
        random = np.random.default_rng([new_key(random), self.group.rank])
        share = math.ceil(sampler.rows / steps) if self.group.size > 1 else self.batch
        lookup = None if askers is None else [upload(codes, self.device) for codes in askers]
        staged, replay = Samples.blank(self.batch * self.replays, self.device), Replay(self.device)

        def step(batch: Samples) -> None:
            loss.add_(self.find_gradients(batch, lookup))
            self.optimizer.step()

        with self._running(new_key(random)), launching_on(self.device):
            self.model.train()
            for batch in islice(self._batches(sampler, share, random), steps):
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
        """In a team, empty ones follow without end, since every member takes every step."""
        rest = nothing = Samples.blank(0, self.device)
        for chunk in sampler.epoch(random):
            if len(rest.users):
                both = zip(rest, chunk, strict=True)
                chunk = Samples(*(None if b is None else torch.cat([a, b]) for a, b in both))  # type: ignore[arg-type,list-item]
            whole = len(chunk.users) // size * size
            yield from map(chunk.take, spans(whole, size))
            rest = chunk.take(slice(whole, None))
        yield from chain(
            [rest] * bool(len(rest.users)), repeat(nothing) if self.group.size > 1 else ()
        )

    def find_gradients(self, batch: Samples, askers: list[Tensor] | None = None) -> Tensor:
        """Of the whole team's batch. Returns this member's part of its loss."""
        users, items, recipe = batch.users, batch.items, self.recipe
        pairwise = recipe.loss == "bpr"
        if pairwise and batch.rivals is not None:
            users, items = users.repeat(2), torch.cat([items, batch.rivals])
        users, occasions = (codes[users] for codes in askers) if askers else (users, None)
        encoder = self.model.encoder
        user, item, paying = encoder(users, items, occasions)
        with (
            _norms_frozen(self.model) if len(users) == 1 else nullcontext(),
            torch.autocast(self.device.type, torch.bfloat16, self.is_on_gpu),
        ):
            scores = self.model(user, item).float()
        if pairwise:
            losses = pairwise_losses(recipe, *scores.view(2, len(batch.users)))
        else:
            losses = pointwise_losses(recipe, scores, (batch.weights > 0).float())
        loss, scale = (losses * batch.weights.abs()).sum() / self.batch, 1 / self.batch
        if recipe.dense_updates:
            paying, scale = (encoder.user.weight, encoder.item.weight), 1 / self.group.size
        # What does not depend on the batch is paid once, not by every member.
        shared = (
            self.model.penalty(recipe, paying[0], paying[1], scale * self.group.size)
            / self.group.size
        )
        (loss + shared).backward()  # type: ignore[no-untyped-call]
        self.group.sum_gradients(self.dense, self.tables)
        return loss.detach()

    @contextmanager
    def _running(self, seed: int) -> Iterator[None]:
        threads = min(self.threads, 1 + self.recipe.batch_size // _ROWS_A_THREAD)
        with seeded(seed, self.device), torch_threads(threads):
            yield


@contextmanager
def _norms_frozen(model: nn.Module) -> Iterator[None]:
    """A lone row has no variance, so batch normalisation must go by its running figures."""
    norms = [one for one in model.modules() if isinstance(one, _BATCH_NORMS) and one.training]
    for norm in norms:
        norm.eval()
    try:
        yield
    finally:
        for norm in norms:
            norm.train()
