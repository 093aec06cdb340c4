"""Teaching a sample's Fusion the whole log: tasks make sums, Spark adds them, the driver solves.

Sums travel as Arrow rows, one for each row of a matrix. So a task holds a batch of users or of such
rows, and what comes to the driver depends on the items and never on the users.
"""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from neuralcf.arrays import CSR, Array, Weights
from neuralcf.data.ids import IdMap
from neuralcf.data.interactions import Interactions
from neuralcf.data.provenance import Reading
from neuralcf.engines.cpu.ranking.top_k import strongest_entries
from neuralcf.engines.cpu.sparse import Sparse, sparse_product
from neuralcf.engines.cpu.threads import weighted_spans
from neuralcf.models.fusion.model import FusionAlgorithm
from neuralcf.models.fusion.sizing import PART_BITS
from neuralcf.models.fusion.spec import ScoringSpec
from neuralcf.persistence.archive import prefixed, under
from neuralcf.persistence.compression import rounded
from neuralcf.spark.log import KEY, Log, read_users, task_threads, whole_users
from neuralcf.spark.tallies import Sums, Tally, tally_for
from neuralcf.training.crawlers import Crawlers, find_crawlers
from neuralcf.training.fitting import checked
from neuralcf.training.run import Run
from neuralcf.training.state import State

_SCHEMA = f"{KEY} long, count double, entries binary"
_ROW_BITS = 32  # A key has a tally's number above these, and a row of its matrix in them.
_ENTRY = np.dtype([("column", "<i4"), ("value", "<f4")])
_ROWS_PER_BATCH = 1_000_000
_ROWS_PER_TASK = 5_000_000  # Every task sends whole matrices, so there should be few tasks.
_ENTRIES_PER_BATCH = 1 << 20
_BYTES_PER_COLLECT = 1 << 28  # Spark refuses a job's result above 1 GB by default.


def learn_whole_log(log: Log, rows: int, state: State, run: Run) -> State:
    """Return a sample's state after those of its parts that can have learned from all `rows`."""
    if (job := Job.of(state)) is None:
        return state
    from pyspark.sql import functions

    tasks = max(log.rows.sparkSession.sparkContext.defaultParallelism, rows // _ROWS_PER_TASK)
    sums = log.by_user(tasks).mapInArrow(lambda some: job.sums(some, Run(task_threads())), _SCHEMA)
    by_key = sums.repartition(tasks, KEY).sortWithinPartitions(KEY)
    totals = by_key.mapInArrow(job.totals, _SCHEMA).persist()
    try:
        size = totals.agg(functions.sum(functions.length("entries"))).collect()[0][0] or 0
        jobs = 1 + size // _BYTES_PER_COLLECT
        tables = [totals.where(functions.col(KEY) % jobs == n).toArrow() for n in range(jobs)]
    finally:
        totals.unpersist()
    return job.applied(state, pa.concat_tables(tables), run)


@dataclass(frozen=True)
class Job:
    """What the tasks need. It has nothing of any user."""

    tallies: list[Tally]
    item_ids: IdMap
    reading: Reading
    spec: ScoringSpec
    has_order: bool

    @classmethod
    def of(cls, state: State) -> Self | None:
        """Return the job for a model, or None if it has no part that can learn in this way."""
        algorithm, data, weights = state.resolved, state.data, state.result.weights
        if not isinstance(algorithm, FusionAlgorithm):
            return None
        n_items = Crawlers.stored_in(weights, data).n_items
        tallies = [
            tally
            for part in algorithm.components
            if (tally := tally_for(part, under(part.name, weights), n_items))
        ]
        ids = IdMap(data.item_ids.values[:n_items])
        return cls(tallies, ids, data.reading, algorithm.spec, data.has_order) if tallies else None

    def sums(self, batches: Iterable[Any], run: Run) -> Iterator[Any]:
        """Yield Arrow batches with the sums of a partition of `Log.by_user`."""
        carried: dict[int, Any] = {}
        for events in map(self._learned, read_users(batches, self.reading, _ROWS_PER_BATCH)):
            for number, tally in enumerate(self.tallies):
                if len(rows := tally.rows(events, self.spec, run)):
                    carried[number] = tally.added(carried.get(number), rows, run)
                    if not tally.is_carried:
                        yield from _sent(number, tally.sums(carried.pop(number)))
        for number, so_far in carried.items():
            yield from _sent(number, self.tallies[number].sums(so_far))

    def _learned(self, events: Interactions) -> Interactions:
        """Return a batch under the model's item codes, with only a sample of a crawler's rows."""
        keep = find_crawlers(events.seen, events.n_items).kept(events.by_user)
        items = self.item_ids.encode(events.item_ids.values)[events.items]
        keep &= items >= 0
        rows = replace(events, items=items, item_ids=self.item_ids, item_names=None).masked(keep)
        times = rows.times if self.has_order else None
        return replace(rows, times=times, is_from_ordered=self.has_order).sorted()

    def totals(self, batches: Iterable[Any]) -> Iterator[Any]:
        """Add up the rows that have the same key, in Arrow batches that are sorted by it."""
        for table in whole_users(batches, 1, sys.maxsize):
            for tally, keys, (matrix, counts) in self._received(table):
                firsts = np.flatnonzero(np.diff(keys, prepend=-1))
                alike = CSR(np.append(firsts, len(keys)), np.arange(len(keys), dtype=np.int32))
                total = sparse_product(Sparse.of_ones(alike), matrix, tally.shape[1])
                if tally.kept:
                    total = strongest_entries(total, tally.shape[1], tally.kept)
                yield from _batches(keys[firsts], Sums(total, np.add.reduceat(counts, firsts)))

    def applied(self, state: State, totals: Any, run: Run) -> State:
        """Return the state with the weights that the table of all `totals` gives."""
        weights: Weights = {}
        for tally, keys, (matrix, counts) in self._received(totals):
            rows = keys % (1 << _ROW_BITS)
            places = np.full(tally.shape[0], len(rows))  # A row that nobody sent is an empty one.
            places[rows] = np.arange(len(rows))
            indptr, columns = matrix.lists
            padded = Sparse(CSR(np.append(indptr, indptr[-1]), columns), matrix.values)
            total = Sums(padded.take(places), np.append(counts, 0)[places])
            weights |= prefixed(tally.component.name, tally.weights(total, run))
        result = replace(state.result, weights=state.result.weights | rounded(weights, PART_BITS))
        return checked(replace(state, result=result))

    def _received(self, table: Any) -> Iterator[tuple[Tally, Array, Sums]]:
        """Yield each tally that a table has rows of, with their keys and their sums."""
        keys = table[KEY].to_numpy()
        for number, tally in enumerate(self.tallies):
            if (is_own := keys >> _ROW_BITS == number).any():
                own = table.filter(is_own)
                cells = own["entries"].to_pylist()
                entries = np.frombuffer(b"".join(cells), _ENTRY)
                lengths = np.fromiter(map(len, cells), np.int64) // _ENTRY.itemsize
                lists = CSR.of_lengths(lengths, entries["column"].copy())
                matrix = Sparse(lists, entries["value"].copy())
                yield tally, keys[is_own], Sums(matrix, own["count"].to_numpy())


def _sent(number: int, sums: Sums) -> Iterator[Any]:
    """Yield a tally's sums as Arrow batches, without the rows that were never counted."""
    rows = np.flatnonzero(sums.counts)
    return _batches(rows + (number << _ROW_BITS), Sums(sums.matrix.take(rows), sums.counts[rows]))


def _batches(keys: Array, sums: Sums) -> Iterator[Any]:
    """Yield sums with each row's entries as bytes, which Spark moves far quicker than lists."""
    for span in weighted_spans(sums.matrix.lists.lengths, _ENTRIES_PER_BATCH):
        (indptr, columns), values = sums.matrix.take(np.arange(span.start, span.stop))
        entries = np.empty(len(values), _ENTRY)
        entries["column"], entries["value"] = columns, values
        offsets = (indptr * _ENTRY.itemsize).astype(np.int32)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(entries.view(np.uint8))]
        cells = pa.Array.from_buffers(pa.binary(), len(indptr) - 1, buffers)
        counts = sums.counts[span].astype(float)
        yield pa.record_batch({KEY: keys[span], "count": counts, "entries": cells})
