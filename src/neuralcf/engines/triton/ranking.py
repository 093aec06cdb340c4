"""Scoring, filtering and ranking on the device, for models of embeddings."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from neuralcf.arrays import CSR, Array, Codes, Floats
from neuralcf.engines.cpu.ranking.embeddings import EmbeddingScorer
from neuralcf.engines.cpu.ranking.top_k import Top
from neuralcf.engines.cpu.simd.memory import padded
from neuralcf.engines.cpu.simd.vector import WIDTH
from neuralcf.engines.cpu.threads import spans
from neuralcf.engines.torch.tensors import download, run_of, upload, upload_pairs
from neuralcf.engines.triton.head import DeviceHead
from neuralcf.engines.triton.top_k import best_of

# Bounds a job's scores at 512 MB of the device.
_SCORES_PER_JOB = 1 << 27


class DeviceRanker:
    """Ranks by `source`'s scores on a GPU. The items stay there, and users are sent as needed."""

    def __init__(self, source: EmbeddingScorer, device: torch.device) -> None:
        self.source = source
        self.device = device
        self.n_items = source.n_items
        self.head = None if source.is_linear else DeviceHead(source.head, device)
        self.items, self.item_halves = self._split(source.items)

    def _split(self, rows: Floats) -> tuple[Tensor, Tensor]:
        """Upload rows, and return the dot product's columns and the first layer's halves."""
        both = upload(rows, self.device)
        cut = padded(self.source.depth, WIDTH)
        halves = both[:, cut:]
        return both[:, :cut], self.head.padded(halves) if self.head else halves

    def _scores(self, users: Codes) -> Tensor:
        rows, halves = self._split(self.source.user_rows(users))
        scores = rows @ self.items.T
        if self.head:
            self.head.add_to(scores, halves, self.item_halves)
        return scores

    def _jobs(self, users: Codes) -> Iterator[slice]:
        return spans(len(users), _SCORES_PER_JOB // self.n_items)

    def _exclude(self, scores: Tensor, lists: CSR) -> None:
        rows, indices = upload_pairs(lists, self.device)
        scores[rows, indices] = -math.inf

    def all(self, users: Codes) -> Floats:
        """Return every item's score, in a row for each user."""
        scores = np.empty((len(users), self.n_items), np.float32)
        for span in self._jobs(users):
            scores[span] = download(self._scores(users[span]))
        return scores

    def top(
        self, users: Codes, k: int, excluded: CSR | None = None, barred: Array | None = None
    ) -> Top:
        """Return each user's best `k` items, with the filters of the CPU's `top_k`.

        `excluded` and `barred` may be for a longer catalogue than the source's. Its further items
        are never returned.
        """
        k = max(1, min(k, self.n_items))
        top = Top(np.empty((len(users), k), np.int32), np.empty((len(users), k), np.float32))
        barred_mask = None if barred is None else upload(barred[: self.n_items], self.device)
        if excluded is not None and excluded.indices.max(initial=0) >= self.n_items:
            excluded = excluded.where(excluded.indices < self.n_items)
        for span in self._jobs(users):
            scores = self._scores(users[span]).nan_to_num_(-math.inf, math.inf, -math.inf)
            if excluded is not None:
                self._exclude(scores, _lists_of(excluded, users[span]))
            if barred_mask is not None:
                scores.masked_fill_(barred_mask, -math.inf)
            top.items[span], top.scores[span] = map(download, best_of(scores, k))
        return top

    def ranks(self, users: Codes, targets: Codes, seen: CSR) -> Array:
        """Return each target's rank, from 1, among its user's unseen items. It loses all ties.

        `targets` and `seen` have an entry for each of `users`.
        """
        ranks = np.empty(len(users), np.int64)
        for span in self._jobs(users):
            scores = self._scores(users[span])
            target = upload(targets[span, None], self.device)
            own = scores.gather(1, target.long())
            scores.scatter_(1, target.long(), -math.inf)
            self._exclude(scores, run_of(seen, span)[0])
            ranks[span] = 1 + self.n_items - download((scores < own).sum(1))
        return ranks


def _lists_of(lists: CSR, users: Codes) -> CSR:
    """Return the users' rows, uncopied if consecutive: a copy takes longer than the ranking."""
    if (np.diff(users) == 1).all():
        return run_of(lists, slice(users[0], users[-1] + 1))[0]
    return lists.take(users)
