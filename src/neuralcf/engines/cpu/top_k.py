"""The one filter-and-top-k, which recommending, evaluating and validating all use."""

from typing import Any, NamedTuple

import numpy as np

from neuralcf.arrays import Array, Codes, Floats, Lists, Offsets
from neuralcf.engines.cpu.compiling import inlined, kernel
from neuralcf.engines.cpu.memory import Pointer, address
from neuralcf.engines.cpu.threads import in_parallel, spans
from neuralcf.engines.cpu.vector import WIDTH, any_reaches, load
from neuralcf.engines.scorer import Scorer

_SCORES_A_JOB = 1 << 19
_USERS_A_JOB = 24
_LOW_BITS = 2**31 - 1
_EMPTY = -(2**63)
_ORDINARY, _LOSES_TIES, _EXCLUDED = range(3)


class Top(NamedTuple):
    """Each user's best items, best first. A short list ends in items of -1."""

    items: Codes
    scores: Floats


def top_k(
    scorer: Scorer,
    users: Codes,
    k: int,
    threads: int,
    *,
    excluded: Lists | None = None,
    targets: Lists | None = None,
    candidates: Lists | None = None,
) -> Top:
    """Rank the catalogue, or `candidates`, without ever holding a users x items array.

    `excluded` has a list for every user code; `targets` and `candidates` have one for each of
    `users`. Targets lose all ties. Other ties go to the lower item code.
    """
    k = max(1, min(k, scorer.n_items))
    top = Top(np.empty((len(users), k), np.int32), np.empty((len(users), k), np.float32))

    def rank(span: slice) -> None:
        who, places = users[span], np.arange(span.start, span.stop)
        if candidates is None:
            lists, scores = scorer.shortlist(who, k)
        else:
            lists = candidates.take(places)
            scores = scorer.listed(who, lists)
        left_out = None if excluded is None else excluded.take(who)
        losers = None if targets is None else targets.take(places)
        top.items[span], top.scores[span] = best_of(
            scores, lists, scorer.n_items, k, excluded=left_out, targets=losers
        )

    each = scorer.n_items if candidates is None else 1 + len(candidates.codes) // (1 + len(users))
    in_parallel(rank, spans(len(users), max(_USERS_A_JOB, _SCORES_A_JOB // each)), threads)
    return top


def best_of(
    scores: Floats,
    items: Lists | None,
    n_items: int,
    k: int,
    *,
    excluded: Lists | None = None,
    targets: Lists | None = None,
) -> Top:
    """The top of each row of scores or, given `items`, of each list's scores."""
    count = len(scores) if items is None else items.size
    nothing = Lists(np.zeros(count + 1, np.int64), np.empty(0, np.int32))
    listed = items is not None
    if items is None:
        items = Lists(np.arange(count + 1, dtype=np.int64) * scores.shape[1], nothing.codes)
    keys = np.full((count, k), _EMPTY, np.int64)
    roles = np.zeros(n_items, np.uint8)
    _select(scores.ravel(), items, listed, excluded or nothing, targets or nothing, roles, keys)
    keys = np.sort(keys)[:, ::-1]
    bits = (keys >> 32).astype(np.int32)
    codes = np.where(keys == _EMPTY, -1, ~keys & _LOW_BITS).astype(np.int32)
    return Top(codes, (bits ^ (bits >> 31 & _LOW_BITS)).view(np.float32))


@inlined
def _sortable(bits: Any) -> Any:
    """Turn a float's bits into an integer that sorts as the float does, or turn them back."""
    return bits ^ (bits >> 31 & _LOW_BITS)


@kernel
def _select(
    scores: Floats,
    items: Lists,
    listed: bool,
    excluded: Lists,
    targets: Lists,
    roles: Array,
    keys: Offsets,
) -> None:
    """Keep a heap of each row's greatest keys: the score, then the two rules for ties."""
    k = keys.shape[1]
    for row in range(len(keys)):
        _assign(roles, targets, row, _LOSES_TIES)
        _assign(roles, excluded, row, _EXCLUDED)
        heap, first, end = address(keys[row]), items.starts[row], items.starts[row + 1]
        end = end if listed else first + len(roles)
        bar, free = np.float32(-np.inf), k
        for start in range(first, end, WIDTH):
            if start + WIDTH <= end and not any_reaches(load(address(scores) + start), bar):
                continue
            for at in range(start, min(start + WIDTH, end)):
                item = items.codes[at] if listed else at - first
                if not scores[at] >= bar or roles[item] == _EXCLUDED:
                    continue
                bits = np.float32(scores[at] + np.float32(0)).view(np.int32)  # -0 ties with 0.
                key = _sortable(bits) << 32 | (roles[item] == _ORDINARY) << 31 | _LOW_BITS - item
                if free:  # The heap is built from its leaves up.
                    free -= 1
                    _sift_down(heap, k, free, key)
                elif key > heap[0]:
                    _sift_down(heap, k, 0, key)
                if not free:
                    bar = np.int32(_sortable(heap[0] >> 32)).view(np.float32)
        _assign(roles, targets, row, _ORDINARY)
        _assign(roles, excluded, row, _ORDINARY)


@inlined
def _assign(roles: Array, lists: Lists, row: int, role: int) -> None:
    for at in range(lists.starts[row], lists.starts[row + 1]):
        roles[lists.codes[at]] = role


@inlined
def _sift_down(heap: Pointer, size: int, at: int, key: int) -> None:
    child = 2 * at + 1
    while child < size:
        child += child + 1 < size and heap[child + 1] < heap[child]
        if heap[child] >= key:
            break
        heap[at], at, child = heap[child], child, 2 * child + 1
    heap[at] = key
