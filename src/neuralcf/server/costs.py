"""Judging a request's cost before doing it, to pick its pool of threads."""

from neuralcf.server.schema import Batch, Filters, ListRequest
from neuralcf.server.workers import Pool, Workers

# The numbers of ids or entries whose handling takes about a millisecond, and about ten.
_FEW_ENTRIES = 2000
_MANY_ENTRIES = 20_000
_FEW_USERS = 32
_FEW_HISTORIES = 4


def pool_for_entries(workers: Workers, count: int) -> Pool:
    """The pool for work that reads or writes this many ids."""
    if count <= _FEW_ENTRIES:
        return workers.light
    return workers.medium if count <= _MANY_ENTRIES else workers.heavy


def pool_for_list(workers: Workers, asked: ListRequest) -> Pool:
    """The pool for one list. A history must be fitted first, and dozens of times for reasons."""
    if asked.explain:
        return workers.heavy
    count = _filtered(asked) + len(asked.history or ())
    if asked.history is not None and count <= _MANY_ENTRIES:
        return workers.medium
    return pool_for_entries(workers, count)


def pool_for_batch(workers: Workers, batch: Batch, list_length: int) -> Pool:
    """The pool for a batch. A small one costs what a single history does."""
    most_people = _FEW_HISTORIES if batch.users is None else _FEW_USERS
    count = _filtered(batch) + len(batch.people) * list_length
    count += sum(map(len, batch.histories or ()))
    is_small = len(batch.people) <= most_people and count <= _MANY_ENTRIES
    return workers.medium if is_small else workers.batches


def _filtered(filters: Filters) -> int:
    return len(filters.allow or ()) + len(filters.deny or ())
