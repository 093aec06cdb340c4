"""The one filter-and-top-k, which recommending, evaluating and validating all use."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from neuralcf.arrays import CSR, Array, Codes, Floats, Offsets
from neuralcf.engines.cpu.compiling import compiled, inlined, kernel
from neuralcf.engines.cpu.sampling import random_below
from neuralcf.engines.cpu.simd.memory import Pointer, address, borrowed_zeros, integer
from neuralcf.engines.cpu.simd.vector import WIDTH, any_reaches, load
from neuralcf.engines.cpu.threads import in_parallel, spans
from neuralcf.engines.scorer import Scorer

_SCORES_A_JOB = 1 << 19
_USERS_A_JOB, _MANY_ITEMS = 24, 50_000
_LOW_BITS = 2**31 - 1
_EMPTY = -(2**63)
_BARRED, _LOSES_TIES, _EXCLUDED = 1, 2, 4  # An item's roles, as bits.
_FEW_ALLOWED = 1 / 16
_LONGEST_BY_CEILINGS, _SPARES = 1000, 64
_NO_CODES = np.empty(0, np.int32)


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
    excluded: CSR | None = None,
    targets: CSR | None = None,
    candidates: CSR | None = None,
    barred: Array | None = None,
) -> Top:
    """Rank the catalogue, or `candidates`, without ever holding a users x items array.

    `excluded` has a list for every user code; `targets` and `candidates` have one for each of
    `users`; `barred` marks items for all. Targets lose all ties. Other ties go to the lower code.
    """
    k = max(1, min(k, scorer.n_items))
    if threads > 1 and len(users) <= _USERS_A_JOB and scorer.n_items >= _MANY_ITEMS:
        scorer = scorer.but(threads=threads)
    allowed = None if barred is None else np.flatnonzero(~barred).astype(np.int32)
    allows_few = allowed is not None and len(allowed) <= _FEW_ALLOWED * scorer.n_items

    def ranked(places: Array, among_allowed: bool) -> Top:
        who = users[places]
        if allowed is not None and among_allowed:
            lists: CSR | None = CSR.of_rows(np.tile(allowed, (len(who), 1)))
        else:
            lists = None if candidates is None else candidates.take(places)
        left_out = None if excluded is None else excluded.take(who)
        losers = None if targets is None else targets.take(places)
        best = partial(best_of, n_items=scorer.n_items, excluded=left_out, barred=barred)
        upper_bounds = (
            scorer.upper_bounds(who) if lists is None and k <= _LONGEST_BY_CEILINGS else None
        )
        if upper_bounds is not None:
            likely = best(upper_bounds, None, k=2 * k + _SPARES)
            few = CSR.of_rows(likely.items).where(likely.items.ravel() >= 0)
            top = best(scorer.listed(who, few), few, k=k, targets=losers)
            if (top.scores[:, -1] > likely.scores[:, -1]).all():  # So no other item can be in it.
                return top
        lists, scores = (lists, scorer.listed(who, lists)) if lists else scorer.shortlist(who, k)
        return best(scores, lists, k=k, targets=losers)

    def rank(span: slice) -> Top:
        places = np.arange(span.start, span.stop)
        top = ranked(places, allows_few and candidates is None)
        if allowed is not None and scorer.uses_candidates and not allows_few:
            for row in np.flatnonzero(top.items[:, -1] < 0):  # Too little of its shortlist is left.
                top.items[row], top.scores[row] = ranked(places[row : row + 1], True)
        return top

    each = scorer.n_items if candidates is None else 1 + len(candidates.indices) // (1 + len(users))
    tops = in_parallel(rank, spans(len(users), max(_USERS_A_JOB, _SCORES_A_JOB // each)), threads)
    if len(tops) == 1:
        return tops[0]
    return Top(*map(np.concatenate, zip(_blank(0, k), *tops, strict=True)))


def _blank(count: int, k: int) -> Top:
    return Top(np.empty((count, k), np.int32), np.empty((count, k), np.float32))


def best_of(
    scores: Floats,
    items: CSR | None,
    n_items: int,
    k: int,
    *,
    excluded: CSR | None = None,
    targets: CSR | None = None,
    barred: Array | None = None,
) -> Top:
    """The top of each row of scores or, given `items`, of each list's scores."""
    count = len(scores) if items is None else items.size
    nothing, keys = CSR(np.zeros(count + 1, np.int64), _NO_CODES), np.empty((count, k), np.int64)
    stride = scores.shape[1] if items is None else 0
    roles = borrowed_zeros(n_items, np.uint8) if barred is None else barred.astype(np.uint8)
    marks, room = (excluded or nothing, targets or nothing), np.empty(2 * k + WIDTH, np.int64)
    _select(scores.ravel(), items or nothing, stride, *marks, roles, room, keys)
    keys.sort()
    _spell_out(keys, top := _blank(count, k))
    return top


@inlined
def _sortable(bits: Any) -> Any:
    """Turn a float's bits into an integer that sorts as the float does, or turn them back."""
    return bits ^ (bits >> 31 & _LOW_BITS)


@inlined
def _score_in(key: int) -> Any:
    return np.int32(_sortable(key >> 32)).view(np.float32)


@kernel
def _select(
    scores: Floats,
    items: CSR,
    stride: int,
    excluded: CSR,
    targets: CSR,
    roles: Array,
    room: Offsets,
    keys: Offsets,
) -> None:
    """Find each row's greatest keys: the score, then the two rules for ties.

    Whatever reaches the bar is collected. Each time that makes twice too many, the bar is raised.
    """
    k, found, listed = keys.shape[1], address(room), stride == 0
    for row in range(len(keys)):
        _assign(roles, targets, row, _LOSES_TIES)
        _assign(roles, excluded, row, _EXCLUDED)
        first = items.indptr[row] if listed else row * stride
        end = items.indptr[row + 1] if listed else first + len(roles)
        bar, least, count = np.float32(-np.inf), _EMPTY, integer(0)
        for start in range(first, end, WIDTH):
            if start + WIDTH <= end and not any_reaches(load(address(scores) + start), bar):
                continue
            for at in range(start, min(start + WIDTH, end)):
                item, score = (
                    address(items.indices)[at] if listed else at - first,
                    address(scores)[at],
                )
                bits = np.float32(score + np.float32(0)).view(np.int32)  # -0 ties with 0.
                role = address(roles)[item]
                found[count] = key = _sortable(bits) << 32 | (role == 0) << 31 | _LOW_BITS - item
                count += (score >= bar) & (key > least) & (role & (_EXCLUDED | _BARRED) == 0)
            if count >= 2 * k:
                least, count = _keep_greatest(found, count, k), k
                bar = _score_in(least)
        if count > k:
            _keep_greatest(found, count, k)
        for place in range(k):
            keys[row, place] = found[place] if place < count else _EMPTY
        _assign(roles, targets, row, 0)
        _assign(roles, excluded, row, 0)


@compiled
def _keep_greatest(keys: Pointer, count: int, k: int) -> int:
    """Move the `k` greatest to the front by quickselect, and return the least of them."""
    first, last = integer(0), count - 1
    while first < last:
        chosen, cut = first + random_below(first, last, last - first + 1), first
        pivot, keys[chosen] = keys[chosen], keys[last]
        for at in range(first, last):  # Always swapping is quicker than a branch that is random.
            key, keys[at] = keys[at], keys[cut]
            keys[cut] = key
            cut += key > pivot
        keys[last], keys[cut] = keys[cut], pivot
        first, last = cut + 1 if cut < k else first, cut - 1 if cut >= k - 1 else last
    return keys[k - 1]  # type: ignore[no-any-return]


@kernel
def _spell_out(keys: Offsets, top: Top) -> None:
    for row in range(len(keys)):
        for place in range(keys.shape[1]):
            key = keys[row, keys.shape[1] - 1 - place]
            top.items[row, place] = -1 if key == _EMPTY else ~key & _LOW_BITS
            top.scores[row, place] = _score_in(key)


@inlined
def _assign(roles: Array, lists: CSR, row: int, role: int) -> None:
    for at in range(lists.indptr[row], lists.indptr[row + 1]):
        roles[lists.indices[at]] = roles[lists.indices[at]] & _BARRED | role
