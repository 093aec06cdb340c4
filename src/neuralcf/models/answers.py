"""Turning the caller's ids into scores and ranked lists, and those back into ids."""

from typing import Any

import numpy as np

from neuralcf.arrays import Array, Codes, Floats, Lists, popularity
from neuralcf.data.ids import as_id_array, spell
from neuralcf.engines.cpu.threads import in_parallel, spans
from neuralcf.engines.cpu.top_k import top_k
from neuralcf.engines.scorer import Scorer
from neuralcf.errors import DataError, UnknownIdError
from neuralcf.memory_limit import require_memory
from neuralcf.models.learned import Known

_NAMED_AT_MOST = 5
_BYTES_A_RECOMMENDATION = 64
_PAIRS_A_JOB = 100_000


def known_users(known: Known, users: Any, advice: str = "") -> Codes:
    codes = known.user_ids.encode(users)
    if len(missing := as_id_array(users)[codes < 0]):
        names = ", ".join(repr(spell(user)) for user in missing[:_NAMED_AT_MOST])
        more = f" and {len(missing) - _NAMED_AT_MOST:,} more" * (len(missing) > _NAMED_AT_MOST)
        raise UnknownIdError(f"the model was not trained on user {names}{more}{advice}")
    return codes


def recommendations(
    scorer: Scorer,
    known: Known,
    users: Any,
    k: int,
    exclude_seen: bool,
    popular_for_unknown: bool,
    threads: int,
) -> dict[str, Array]:
    users, k = as_id_array(users), min(k, known.n_items)
    advice = ': check the id, or ask for popular items (on_unknown="popular", --on-unknown popular)'
    codes = (
        known.user_ids.encode(users) if popular_for_unknown else known_users(known, users, advice)
    )
    require_memory(
        len(users) * k * _BYTES_A_RECOMMENDATION, "this answer", "ask for fewer users or a lower k"
    )
    found = codes >= 0
    items, scores = np.empty((len(users), k), np.int32), np.empty((len(users), k), np.float32)
    excluded = known.seen if exclude_seen else None
    items[found], scores[found] = top_k(scorer, codes[found], k, threads, excluded=excluded)
    labels = known.user_ids.values[codes]
    if not found.all():
        counts = popularity(known.seen, known.n_items)
        items[~found] = popular = np.argsort(-counts, kind="stable")[:k]
        scores[~found] = counts[popular]
        labels = np.where(found, labels.astype(object), users.astype(object))
    rows, places = np.nonzero(items >= 0)
    items = items[rows, places]
    columns = {
        "user_id": labels[rows],
        "item_id": known.item_ids.values[items],
        "score": scores[rows, places],
        "rank": places + 1,
    }
    return columns if known.item_names is None else columns | {"item_name": known.item_names[items]}


def predictions(scorer: Scorer, known: Known, users: Any, items: Any, threads: int) -> Floats:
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
        scores[pairs] = scorer.listed(who, Lists.of_lengths(counts, items[pairs]))

    in_parallel(score, spans(len(order), _PAIRS_A_JOB), threads)
    return scores
