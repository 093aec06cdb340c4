"""Shuffling, and drawing negatives, on the device."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from neuralcf.arrays import CSR, Floats
from neuralcf.engines.cpu.threads import spans
from neuralcf.engines.network import Recipe
from neuralcf.engines.torch.tensors import upload, upload_pairs

# Several passes are shuffled together up to this many rows, which take 256 MB of the device.
_ROWS_PER_CHUNK = 1 << 24


class Samples(NamedTuple):
    """Training rows, with int32 codes. A negative has a weight of -1."""

    users: Tensor
    items: Tensor
    negatives: Tensor | None
    """The negative item of each BPR row. Pointwise rows have none."""
    weights: Tensor

    def take(self, which: Tensor | slice) -> "Samples":
        """Return the chosen rows."""
        negatives = None if self.negatives is None else self.negatives[which]
        return Samples(self.users[which], self.items[which], negatives, self.weights[which])

    @classmethod
    def blank(cls, count: int, device: torch.device) -> "Samples":
        """Return `count` rows of zeros."""
        users, items, negatives = (
            torch.zeros(count, dtype=torch.int, device=device) for _ in range(3)
        )
        return cls(users, items, negatives, torch.zeros(count, dtype=torch.float32, device=device))

    def fill(self, source: "Samples") -> None:
        """Copy `source` into the first rows, in place, since a CUDA graph holds the addresses."""
        for own, column in zip(self, source, strict=True):
            if own is not None and column is not None:
                own[: len(column)].copy_(column)


class Sampler:
    """Samples epochs on the device, where it keeps the positives. Rows of `seen` must be sorted.

    As on the CPU, an epoch is made of passes with one row for each positive. A pointwise epoch
    shows each positive in one pass, and a fresh negative for it in the others.
    """

    def __init__(
        self, seen: CSR, confidences: Floats, n_items: int, recipe: Recipe, device: torch.device
    ) -> None:
        self.device = device
        self.pairwise = recipe.loss == "bpr"
        self.passes = recipe.passes
        self.rows = self.passes * len(seen.indices)
        """The most rows in an epoch: a user who has every item gets no negatives."""
        self.users, self.items = upload_pairs(seen, device)
        self.confidences = upload(confidences, device).float()
        avoided = seen.lengths if recipe.unseen_negatives else np.zeros_like(seen.lengths)
        self._choices = upload(n_items - avoided, device)[self.users]
        self._some_have_all = bool((avoided == n_items).any())
        self._avoids_seen = recipe.unseen_negatives
        self._firsts = upload(seen.indptr, device)[self.users]
        self._bases = self.users.long() * n_items
        # How many unseen items lie below each seen one. With the bases, these are in order.
        places = torch.arange(len(self.items), device=device) - self._firsts
        self._gaps = self._bases + self.items - places

    def epoch(self, random: np.random.Generator) -> Iterator[Samples]:
        """Yield an epoch in shuffled chunks, each of one or more whole passes."""
        generator = torch.Generator(self.device).manual_seed(int(random.integers(2**63)))
        if not self.rows:
            return
        positive_passes = torch.randint(
            self.passes, self.items.shape, generator=generator, device=self.device
        )
        for passes in spans(self.passes, _ROWS_PER_CHUNK // len(self.items)):
            yield self._chunk(passes, positive_passes, generator)

    def _chunk(self, passes: slice, positive_passes: Tensor, generator: torch.Generator) -> Samples:
        numbers = torch.arange(passes.start, passes.stop, device=self.device)[:, None]
        drawn = self._negatives(len(numbers), generator)
        positive = positive_passes == numbers
        users = self.users.repeat(len(numbers))
        if self.pairwise:
            items = self.items.repeat(len(numbers))
            weights = self.confidences.repeat(len(numbers))
            rows = Samples(users, items, drawn.flatten(), weights)
        else:
            items = torch.where(positive, self.items, drawn).flatten()
            rows = Samples(users, items, None, self.confidences.where(positive, -1.0).flatten())
        order = torch.randperm(len(users), generator=generator, device=self.device)
        if self._some_have_all:
            real = (self._choices > 0) | (positive & (not self.pairwise))
            order = order[real.flatten()[order]]
        return rows.take(order)

    def _negatives(self, passes: int, generator: torch.Generator) -> Tensor:
        """Draw a negative for each pass and positive, by its rank among the unseen items.

        This comes before the shuffle, while consecutive searches are still close in memory.
        """
        shape = passes, len(self.items)
        nth = torch.randint(2**32, shape, generator=generator, device=self.device)
        nth = nth * self._choices >> 32
        if self._avoids_seen:
            nth += torch.searchsorted(self._gaps, self._bases + nth, right=True) - self._firsts
        return nth.int()
