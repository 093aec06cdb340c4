"""Ranked lists, in codes. Python, the command and the server all get theirs here."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Array, Codes, Floats
from neuralcf.data.ids import IdMap, as_id_array, spell
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.ranking.embeddings import EmbeddingScorer
from neuralcf.engines.cpu.ranking.top_k import Top, best_of, top_k
from neuralcf.engines.cpu.threads import in_parallel, spans
from neuralcf.engines.devices import memory_checked
from neuralcf.engines.scorer import Scorer
from neuralcf.errors import DataError, SettingError, UnknownIdError
from neuralcf.memory_limit import require_memory
from neuralcf.timeline import Histories

_NAMED_AT_MOST = 5
_BYTES_A_RECOMMENDATION = 64
_PAIRS_A_JOB = 100_000
_each_itself = lru_cache(4)(CSR.each_itself)


class Ask(NamedTuple):
    k: int
    exclude_seen: bool = True
    barred: Array | None = None
    """Marks the items that no list may have."""
    threads: int = 1
    device: Any = None


class Audience(NamedTuple):
    """The people who get lists: trained users, or guests."""

    scorer: Scorer
    histories: Histories
    codes: Codes
    """Each one's number in the scorer and the histories; -1 if nothing is known of them."""


def named(ids: Any) -> str:
    names = ", ".join(repr(spell(one)) for one in ids[:_NAMED_AT_MOST])
    return names + f" and {len(ids) - _NAMED_AT_MOST:,} more" * (len(ids) > _NAMED_AT_MOST)


def known_codes(ids: IdMap, wanted: Any, noun: str, advice: str = "") -> Codes:
    codes = ids.encode(wanted)
    if np.count_nonzero(codes < 0):
        missing = named(as_id_array(wanted)[codes < 0])
        raise UnknownIdError(f"the model was not trained on {noun} {missing}{advice}")
    return codes


def barred_items(known: TrainingData, allow: Any, deny: Any) -> Array | None:
    """Mark the items that these lists of ids rule out. Unknown ids are ignored.

    It never reads a file, so the lists may come from a server's clients.
    """
    allowed = None if allow is None else known.item_ids.encode(allow)
    denied = None if deny is None else known.item_ids.encode(deny)
    return barred_mask(known.n_items, allowed, denied)


def barred_mask(n_items: int, allowed: Codes | None, denied: Codes | None) -> Array | None:
    """Mark the items that are denied or not allowed. Returns None if there is no filter."""
    if allowed is None and denied is None:
        return None
    barred = np.full(n_items + 1, allowed is not None)  # The last place takes the code -1.
    for codes, value in (allowed, False), (denied, True):
        if codes is not None:
            barred[codes] = value
    return barred[:-1]


def guests(scorer: Scorer, known: TrainingData, histories: list[Any]) -> tuple[Audience, list[Any]]:
    """The audience that has these histories, and each one's items that the model does not know."""
    given = [as_id_array(history) for history in histories]
    coded = [known.item_ids.encode(history) for history in given]
    unknown = [ids[codes < 0].tolist() for ids, codes in zip(given, coded, strict=True)]
    kept = [codes[codes >= 0] for codes in coded]
    lengths = np.array([len(codes) for codes in kept], np.int64)
    sequences = CSR.of_lengths(lengths[lengths > 0], np.concatenate([np.empty(0), *kept]))
    theirs = Histories.of(sequences, known.n_items, ordered=known.times is not None)
    codes = np.where(lengths > 0, np.cumsum(lengths > 0) - 1, -1).astype(np.int32)
    return Audience(
        scorer.for_cold_start(theirs) if lengths.any() else scorer, theirs, codes
    ), unknown


def best_items(audience: Audience, known: TrainingData, ask: Ask) -> Top:
    """Whoever has the code -1 gets the most popular items."""
    (scorer, histories, codes), k = audience, min(ask.k, known.n_items)
    size = len(codes) * k * _BYTES_A_RECOMMENDATION
    require_memory(size, "this answer", "ask for fewer users or a lower k")
    excluded, found = histories.seen if ask.exclude_seen else None, codes >= 0
    if ask.device is None:
        top = top_k(scorer, codes[found], k, ask.threads, excluded=excluded, barred=ask.barred)
    elif isinstance(scorer := _innermost(scorer), EmbeddingScorer):
        from neuralcf.engines.triton.ranking import DeviceRanker

        with memory_checked(ask.device):
            top = DeviceRanker(scorer, ask.device).top(codes[found], k, excluded, ask.barred)
    else:
        raise SettingError("this kind of model ranks only on the CPU: leave device out")
    if len(top.items) == len(codes):
        return top
    popular = best_of(known.popularity[None], None, known.n_items, k, barred=ask.barred)
    items, scores = popular.items.repeat(len(codes), 0), popular.scores.repeat(len(codes), 0)
    items[found], scores[found] = top
    return Top(items, scores)


def _innermost(scorer: Scorer) -> Scorer:
    """Return the scorer under any shortlist or padding."""
    return _innermost(scorer.exact) if hasattr(scorer, "exact") else scorer


def nearest_items(similarity: Scorer, items: Codes, ask: Ask) -> Top:
    """Items with nothing in common are not similar, so a list may be short."""
    itself = _each_itself(similarity.n_items)
    top = top_k(similarity, items, ask.k, ask.threads, excluded=itself, barred=ask.barred)
    return Top(np.where(top.scores > 0, top.items, -1), top.scores)


def predictions(
    scorer: Scorer, known: TrainingData, users: Any, items: Any, threads: int
) -> Floats:
    users, items = known.user_ids.encode(users), known.item_ids.encode(items)
    if len(users) != len(items) and 1 not in (len(users), len(items)):
        raise DataError(f"predict takes pairs, but got {len(users)} users and {len(items)} items")
    users, items = np.broadcast_arrays(users, items)
    scores = np.full(len(users), np.nan, np.float32)
    order = np.flatnonzero((users >= 0) & (items >= 0))
    order = order[np.argsort(users[order])]

    def score(span: slice) -> None:
        pairs = order[span]
        who, counts = np.unique(users[pairs], return_counts=True)
        scores[pairs] = scorer.listed(who, CSR.of_lengths(counts, items[pairs]))

    in_parallel(score, spans(len(order), _PAIRS_A_JOB), threads)
    return scores
