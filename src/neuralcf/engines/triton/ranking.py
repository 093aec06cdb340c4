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

_SCORES_A_JOB = 1 << 27


class DeviceRanker:
    """Ranks by `source`'s scores. Its items stay on the device, and users go there as asked."""

    def __init__(self, source: EmbeddingScorer, device: torch.device) -> None:
        self.source, self.device, self.n_items = source, device, source.n_items
        self.head = None if source.is_linear else DeviceHead(source.head, device)
        self.items, self.item_halves = self._split(source.items)

    def _split(self, rows: Floats) -> tuple[Tensor, Tensor]:
        """The dot product's columns, and the halves of the tower's first layer."""
        both, cut = upload(rows, self.device), padded(self.source.depth, WIDTH)
        halves = both[:, cut:]
        return both[:, :cut], self.head.padded(halves) if self.head else halves

    def _scores(self, users: Codes) -> Tensor:
        rows, halves = self._split(self.source.user_rows(users))
        scores = rows @ self.items.T
        if self.head:
            self.head.add_to(scores, halves, self.item_halves)
        return scores

    def _jobs(self, users: Codes) -> Iterator[slice]:
        return spans(len(users), _SCORES_A_JOB // self.n_items)

    def _leave_out(self, scores: Tensor, lists: CSR) -> None:
        owners, codes = upload_pairs(lists, self.device)
        scores[owners, codes] = -math.inf

    def all(self, users: Codes) -> Floats:
        """A row of scores for each user."""
        scores = np.empty((len(users), self.n_items), np.float32)
        for span in self._jobs(users):
            scores[span] = download(self._scores(users[span]))
        return scores

    def top(
        self, users: Codes, k: int, excluded: CSR | None = None, barred: Array | None = None
    ) -> Top:
        """As the CPU's `top_k`. `excluded` has a list for every user; `barred` marks items.

        Both may be for a longer catalogue than the source's, whose further items are in no list.
        """
        k = max(1, min(k, self.n_items))
        top = Top(np.empty((len(users), k), np.int32), np.empty((len(users), k), np.float32))
        bars = None if barred is None else upload(barred[: self.n_items], self.device)
        if excluded is not None and excluded.indices.max(initial=0) >= self.n_items:
            excluded = excluded.where(excluded.indices < self.n_items)
        for span in self._jobs(users):
            scores = self._scores(users[span]).nan_to_num_(-math.inf, math.inf, -math.inf)
            if excluded is not None:
                self._leave_out(scores, _lists_of(excluded, users[span]))
            if bars is not None:
                scores.masked_fill_(bars, -math.inf)
            top.items[span], top.scores[span] = map(download, best_of(scores, k))
        return top

    def ranks(self, users: Codes, targets: Codes, seen: CSR) -> Array:
        """Each target's place, from 1, among the items outside its user's list. It loses all ties.

        `targets` and `seen` have an entry for each of `users`.
        """
        ranks = np.empty(len(users), np.int64)
        for span in self._jobs(users):
            scores, target = self._scores(users[span]), upload(targets[span, None], self.device)
            own = scores.gather(1, target.long())
            scores.scatter_(1, target.long(), -math.inf)
            self._leave_out(scores, run_of(seen, span)[0])
            ranks[span] = 1 + self.n_items - download((scores < own).sum(1))
        return ranks


def _lists_of(lists: CSR, users: Codes) -> CSR:
    """Copying out the lists of all users would take the host longer than ranking takes a GPU."""
    if (np.diff(users) == 1).all():
        return run_of(lists, slice(users[0], users[-1] + 1))[0]
    return lists.take(users)
