"""Plain facts about items and users, which tell the head when to trust which part."""

from collections.abc import Callable
from functools import partial

import numpy as np

from neuralcf.arrays import CSR, Array, Floats, Weights, bincount, popularity
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.neighbours.scoring import (
    HistoryWeights,
    SparseNeighbourScorer,
    recency_weights,
)
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.cpu.threads import once
from neuralcf.engines.scorer import Scorer
from neuralcf.timeline import Histories

_TREND_SPANS = (0.03, 0.15)  # Shares of the log's rows, back from its end.
_REPEAT_DECAY = 0.97


def signals_of(events: Interactions) -> Weights:
    """A row for each signal, standardised. No signal depends on when it is asked for."""
    seen, n_items = events.seen, events.n_items
    counts = popularity(seen, n_items)
    fame = np.log1p(counts)
    activity, taste = _habits(seen, fame)
    # With one average user added, for the items that have none.
    fans = bincount(seen.indices, n_items, np.repeat(activity.astype(np.float32), seen.lengths))
    items, users = [fame, (fans + activity.mean()) / (counts + 1)], [activity, taste]
    if events.has_order:
        (lists, moments), rows = events.timeline, bincount(events.items, n_items)
        sizes = bincount(moments, len(events.clock))
        ages = (1 - (np.cumsum(sizes) - sizes / 2) / len(events)).astype(np.float32)[moments]
        for span in _TREND_SPANS:
            lately = bincount(lists.indices, n_items, np.exp(ages / np.float32(-span))) / span
            items.append(np.log((lately + 5) / (rows + 5)))
        items.append(np.log((rows + 5) / (counts + 5)))  # How often it is taken again.
        ties, ends = events.timeline.ties(), lists.indptr[1:]
        absence = np.where(lists.lengths > 0, ages[ends - 1], 1)
        last_basket = ends - ties[np.searchsorted(ties, ends) - 1]
        users += [np.log(absence + 0.01), np.log(np.maximum(last_basket, 1))]
    return {
        "item_signals": _standardised(items, counts > 0, bool(events.features)),
        "user_signals": _standardised(users, seen.lengths > 0, bool(events.features)),
    }


def guest_signals(data: TrainingData, count: int) -> Callable[[Histories], Floats]:
    """A history tells nothing of absences or baskets, so there a guest counts as average."""

    @once
    def yardstick() -> tuple[Array, tuple[Array, Array]]:
        fame = np.log1p(data.popularity)
        return fame, _norms(_habits(data.seen, fame)[:, data.seen.lengths > 0])

    def signals(guests: Histories) -> Floats:
        (fame, (mean, spread)), table = yardstick(), np.zeros((count, guests.seen.size), np.float32)
        table[: len(mean)] = (_habits(guests.seen, fame) - mean) / spread
        return table

    return signals


def _habits(seen: CSR, fame: Array) -> Array:
    """Each user's activity, and taste for hits."""
    taste = bincount(seen.rows, seen.size, fame[seen.indices]) / np.maximum(seen.lengths, 1)
    return np.array([np.log1p(seen.lengths), taste])


def _norms(table: Array) -> tuple[Array, Array]:
    """The floor keeps a signal that hardly varies from being blown up into noise."""
    return table.mean(1, keepdims=True), np.maximum(table.std(1, keepdims=True), 0.1)


def _standardised(signals: list[Array], have_rows: Array, has_cold_ids: bool) -> Array:
    """Ids that have only features are kept within the range that the heads have learned on."""
    table = np.array(signals)
    (mean, spread), warm = _norms(table[:, have_rows]), table[:, have_rows]
    if has_cold_ids:
        table = table.clip(warm.min(1, keepdims=True), warm.max(1, keepdims=True))
    return np.asarray((table - mean) / spread, np.float32)


def repeats_of(events: Interactions) -> Weights:
    counts = np.diff(np.flatnonzero(events.starts_pair), append=len(events))
    return {"repeats": counts.astype(np.float32)}


def repeat_scorers(counts: Array, data: TrainingData) -> list[Scorer]:
    """How often and, with times, how lately the user has had the item itself."""

    def counted(guests: Histories) -> Sparse:
        rows = np.unique(guests.timeline.lists.keys(data.n_items), return_counts=True)[1]
        return Sparse(guests.seen, rows.astype(np.float32))

    itself = Sparse.of_ones(CSR.identity(data.n_items))
    history_weights = [HistoryWeights(Sparse(data.seen, counts).take, counted)]
    if data.times:
        history_weights.append(
            HistoryWeights.of(data.histories, partial(recency_weights, _REPEAT_DECAY))
        )
    return [SparseNeighbourScorer(one, itself) for one in history_weights]
