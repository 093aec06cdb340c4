"""Plain facts about items and users, which tell the head when to trust which part."""

import numpy as np

from neuralcf.arrays import Array, Lists, Weights, popularity
from neuralcf.data.interactions import Interactions
from neuralcf.engines.cpu.neighbours import SparseNeighbourScorer
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.scorer import Scorer
from neuralcf.models.learned import Known

_TREND_SPANS = (0.03, 0.15)  # Shares of the log's rows, back from its end.
_NEWTON_STEPS = 12
_REPEAT_DECAY = 0.97


def signals_of(events: Interactions) -> Weights:
    """A row for each signal, standardised. No signal depends on when it is asked for."""
    seen, n_items = events.seen, events.n_items
    counts, lengths = popularity(seen, n_items), seen.lengths
    fame, activity = np.log1p(counts), np.log1p(lengths)
    # With one average user added, for the items that have none.
    fans = (np.bincount(seen.codes, activity[seen.owners], n_items) + activity.mean()) / (
        counts + 1
    )
    taste = np.bincount(seen.owners, fame[seen.codes], seen.size) / np.maximum(lengths, 1)
    items, users = [fame, fans], [activity, taste]
    if events.has_order:
        sizes = np.bincount(events.moments)
        ages = (1 - (np.cumsum(sizes) - sizes / 2) / len(events))[events.moments]
        rows = np.bincount(events.items, minlength=n_items)
        for span in _TREND_SPANS:
            lately = np.bincount(events.items, np.exp(-ages / span), n_items) / span
            items.append(np.log((lately + 5) / (rows + 5)))
        items.append(np.log((rows + 5) / (counts + 5)))  # How often it is taken again.
        absence, ties = np.ones(seen.size), events.timeline.ties()
        np.minimum.at(absence, events.users, ages)
        ends = events.timeline.lists.starts[1:]
        last_basket = ends - ties[np.searchsorted(ties, ends) - 1]
        users += [np.log(absence + 0.01), np.log(np.maximum(last_basket, 1))]
    return {"item_signals": _standardised(items), "user_signals": _standardised(users)}


def _standardised(signals: list[Array]) -> Array:
    table = np.array(signals)
    table -= table.mean(1, keepdims=True)
    # The floor keeps a signal that hardly varies from being blown up into noise.
    return np.asarray(table / np.maximum(table.std(1, keepdims=True), 0.1), np.float32)


def logistic(coefficients: Array, signals: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh((coefficients[:-1] @ signals + coefficients[-1]) / 2))


def fit_logistic(signals: Array, outcomes: Array) -> Array:
    """A logistic regression with an L2 of 1, by Newton's method."""
    design = np.vstack([signals, np.ones(len(outcomes))])
    coefficients = np.zeros(len(design))
    for _ in range(_NEWTON_STEPS):
        chances = logistic(coefficients, signals)
        curvature = design * chances * (1 - chances) @ design.T + np.eye(len(design))
        coefficients -= np.linalg.solve(curvature, design @ (chances - outcomes) + coefficients)
    return coefficients.astype(np.float32)


def repeats_of(events: Interactions) -> Weights:
    return {"repeats": np.bincount(events.pairs).astype(np.float32)}


def repeat_scorers(counts: Array, known: Known) -> list[Scorer]:
    """How often and, with times, how lately the user has had the item itself."""
    itself = Sparse.of_ones(Lists.of_rows(np.arange(known.n_items)[:, None]))
    histories = [Sparse(known.seen, counts)]
    if known.times:
        histories.append(Sparse(known.times.lists, known.times.recency(_REPEAT_DECAY)))
    return [SparseNeighbourScorer(rows, itself) for rows in histories]
