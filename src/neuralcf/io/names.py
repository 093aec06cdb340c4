"""Item names, from a column of the rows or from a table of their own."""

import numpy as np

from neuralcf.access import Access
from neuralcf.arrays import Array, Codes
from neuralcf.data.ids import IdMap
from neuralcf.data.options import Options, option
from neuralcf.errors import DataError
from neuralcf.io.columns import Column, load_columns
from neuralcf.io.layout import locate, only
from neuralcf.io.sources import open_table
from neuralcf.io.table import Request, Table
from neuralcf.io.values import as_ids
from neuralcf.io.vocabulary import candidates, plain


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


def names_from_table(item_ids: IdMap, item_column: str, options: Options) -> tuple[Array, Access]:
    """Return the names in the table `options.names`, and who may read that table."""
    columns = Options(item="id", name=options.name or "name")
    with open_table(options.names, Request(columns, "item")) as table:
        if not table.has_rows:
            raise DataError(f"{table.label} has no rows")
        if options.name is not None:
            named = locate(table, options.name)
            name = only(table, "name", [] if named is None else [named])
        elif len(table.names) == 2 or not table.has_header:
            name = only(table, "name", candidates("name", table.names) or [1])
        else:
            name = only(table, "name", candidates("name", table.names))
        ids, names = load_columns(table, [id_column(table, "item", item_column, name), name])
    has_id = ~ids.blank()
    if has_id.any():
        listed, codes = as_ids(ids.take(has_id), "the names' ids")
        items = item_ids.encode(listed.values)[codes]
        if (items >= 0).any():
            return commonest_names(items, names.take(has_id), len(item_ids)), table.access
    raise DataError(f"{table.label} lists none of the items' ids: check {option('names')}")
