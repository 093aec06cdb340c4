"""Estimating a request's cost before running it, to pick its thread pool."""

from neuralcf.server.schema import Batch, Filters, ListRequest
from neuralcf.server.workers import Pool, Workers

# The numbers of ids or entries whose handling takes about a millisecond, and about ten.
_FEW_ENTRIES = 2000
_MANY_ENTRIES = 20_000
_FEW_USERS = 32
_FEW_HISTORIES = 4


def pool_for_entries(workers: Workers, count: int) -> Pool:
    """Return the pool for work that reads or writes this many ids."""
    if count <= _FEW_ENTRIES:
        return workers.light
    return workers.medium if count <= _MANY_ENTRIES else workers.heavy


def pool_for_list(workers: Workers, params: ListRequest) -> Pool:
    """Return the pool for one list. A history needs a fold-in, and an explanation dozens."""
    if params.explain:
        return workers.heavy
    count = _filter_size(params) + len(params.history or ())
    if params.history is not None and count <= _MANY_ENTRIES:
        return workers.medium
    return pool_for_entries(workers, count)


def pool_for_batch(workers: Workers, batch: Batch, list_length: int) -> Pool:
    """Return the pool for a batch. A small batch costs about as much as one history."""
    max_lists = _FEW_HISTORIES if batch.users is None else _FEW_USERS
    count = _filter_size(batch) + len(batch.subjects) * list_length
    count += sum(map(len, batch.histories or ()))
    is_small = len(batch.subjects) <= max_lists and count <= _MANY_ENTRIES
    return workers.medium if is_small else workers.batches


def _filter_size(filters: Filters) -> int:
    return len(filters.allow or ()) + len(filters.deny or ())
