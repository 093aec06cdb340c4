"""Item names, from a column of the rows or from a table of their own."""

import numpy as np

from neuralcf.arrays import Array, Codes
from neuralcf.data.ids import IdMap
from neuralcf.data.reading.options import Options, option
from neuralcf.data.reading.roles import locate, only
from neuralcf.data.reading.sources import open_table
from neuralcf.data.reading.table import Column, Table
from neuralcf.data.reading.values import as_ids
from neuralcf.data.reading.vocabulary import candidates, plain
from neuralcf.errors import DataError


def commonest_names(items: Codes, names: Column, n_items: int) -> Array:
    """The name that each item has most often; in a tie, the first in the alphabet."""
    names = names.as_text()
    spellings, by_value = np.unique(names.values, return_inverse=True)
    named = ~names.blank() & (items >= 0)
    keys = items[named].astype(np.int64) * len(spellings) + names.by_row(by_value)[named]
    pairs, counts = np.unique(keys, return_counts=True)
    owners, spelled = np.divmod(pairs[np.argsort(-counts, kind="stable")], len(spellings))
    owners, first = np.unique(owners, return_index=True)
    result = np.full(n_items, "", object)
    result[owners] = spellings[spelled[first]]
    return result


def id_column(table: Table, role: str, heading: str = "", taken: int | None = None) -> int:
    """In a table about users or items: the column named as in the log, as usual, "id", or first."""
    keys = [plain(name) for name in table.names]
    same = [n for n, key in enumerate(keys) if table.has_header and key and key == plain(heading)]
    bare = [n for n, key in enumerate(keys) if key == "id"]
    found = (*same, *candidates(role, table.names, surest=True), *bare, 0, 1)
    return next(n for n in found if n != taken)


def names_from_table(item_ids: IdMap, item_column: str, options: Options) -> Array:
    """The names in `options.names`, a table with a column of item ids."""
    columns = Options(item="id", name=options.name or "name")
    with open_table(options.names, columns, "item") as table:
        if options.name is not None:
            name = locate(table, options.name, "name")
        elif len(table.names) == 2 or not table.has_header:
            name = only(table, "name", candidates("name", table.names) or [1])
        else:
            name = only(table, "name", candidates("name", table.names))
        ids, names = table.load([id_column(table, "item", item_column, name), name])
    has_id = ~ids.blank()
    if has_id.any():
        listed, codes = as_ids(ids.take(has_id), "the names' ids")
        items = item_ids.encode(listed.values)[codes]
        if (items >= 0).any():
            return commonest_names(items, names.take(has_id), len(item_ids))
    raise DataError(f"{table.label} lists none of the items' ids: check {option('names')}")
