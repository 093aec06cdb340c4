"""`read`: sources in, a sorted table of interactions out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from neuralcf.arrays import Array, Floats
from neuralcf.data.datasets import fetch, is_dataset
from neuralcf.data.ids import spell
from neuralcf.data.interactions import Interactions
from neuralcf.data.reading.feature_tables import number_occasions
from neuralcf.data.reading.filters import with_minimum_counts
from neuralcf.data.reading.names import commonest_names, names_from_table
from neuralcf.data.reading.options import ROW_ORDER, Clock, ColumnName, Options, option
from neuralcf.data.reading.rows import CONTEXT, Rows, gather
from neuralcf.data.reading.values import as_ids, as_times
from neuralcf.data.times import date_orders_of, parse_dates
from neuralcf.engines.cpu.threads import in_parallel, usable_cores
from neuralcf.errors import DataError, SettingError


def read(
    source: Any,
    *,
    user: ColumnName | None = None,
    item: ColumnName | None = None,
    time: ColumnName | Clock | Literal[False] | None = None,
    rating: ColumnName | None = None,
    min_rating: float | None = None,
    where: str | Sequence[str] | None = None,
    weight: ColumnName | Literal[False] | None = None,
    weight_of: Mapping[str, float] | None = None,
    min_user_items: int = 1,
    min_item_users: int = 1,
    names: Any = None,
    name: ColumnName | None = None,
    context: ColumnName | Sequence[ColumnName] | None = None,
    date_order: str | None = None,
    header: bool | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    layout: str | None = None,
) -> Interactions:
    """Read who touched what, and when. Rows that are left out are counted in `.reading`.

    Args:
        source: A path, "-" for standard input, a named data set such as "ml-1m", a pandas, Polars
            or Arrow table, a SciPy sparse matrix, or a list of these.
        user: The column of user ids, by name or by number from 1, if it cannot be told.
        item: The column of item ids.
        time: The column of times; `ROW_ORDER` to number the rows; `False` to ignore times.
        rating: The column that `min_rating` applies to.
        min_rating: Keep only rows rated at least this.
        where: Comparisons that rows must meet, such as "quantity>0" or "event=purchase".
        weight: A column of confidence weights above 0; `False` for none.
        weight_of: The weight of each kind of event in the `weight` column.
        min_user_items: Keep only users with this many distinct items.
        min_item_users: Keep only items with this many distinct users.
        names: A second file or table, of item ids and names.
        name: The column of item names: in `names` if that is given, else in the source.
        context: Columns that describe each event, such as the device, for models to use.
        date_order: "dmy", "mdy" or "ymd", for dates such as 03/01/24.
        header: Whether a text file's first row names the columns.
        separator: What separates a text file's cells.
        encoding: A text file's encoding, unless it is UTF-8, UTF-16 or Windows-1252.
        sheet: The sheet of a workbook.
        layout: "lists" for lines of a user and then their items, or "table".
    """
    options = Options(**{key: value for key, value in locals().items() if key != "source"})
    if isinstance(source, Interactions):
        if given := options.given():
            raise SettingError(f"{next(iter(given))}= cannot apply to rows that are already read")
        return source
    sources = list(source) if isinstance(source, list | tuple) else [source]
    if any(isinstance(one, Interactions) for one in sources):
        raise DataError("these are several tables of rows, such as a split's two sides: give one")
    if not sources:
        raise DataError("there is nothing to read: name a file")
    if options.names is None and (named := next(filter(is_dataset, sources), None)):
        options = replace(options, names=fetch(named).names)
    rows = gather([fetch(one).ratings if is_dataset(one) else one for one in sources], options)
    found = {} if options.date_order or options.time is ROW_ORDER else _date_order(rows)
    events = _without_rare(_interactions(rows, replace(options, **found)), rows, options)
    reading = {
        "sources": rows.sources,
        "columns": rows.headings,
        "options": options.given(),
        "left_out": dict(+rows.left_out),
    }
    return replace(events, reading=reading | found)


def _date_order(rows: Rows) -> dict[str, Any]:
    """A model keeps it, since a single day's rows may not show it."""
    texts = rows.columns["time"].values if "time" in rows.columns else np.empty(0)
    orders = date_orders_of(texts) if texts.dtype == object else []
    return {"date_order": orders[0]} if len(orders) == 1 else {}


def _interactions(rows: Rows, options: Options) -> Interactions:
    times, weights = _times(rows, options), _weights(rows, options)
    (user_ids, users), (item_ids, items) = in_parallel(
        lambda role: as_ids(rows.columns.pop(role), rows.headings[role]),
        ["user", "item"],
        usable_cores(),
    )
    names = None
    if options.names is not None:
        names = names_from_table(item_ids, rows.headings["item"], options)
    elif "name" in rows.columns:
        names = commonest_names(items, rows.columns["name"], len(item_ids))
    events = Interactions(users, items, user_ids, item_ids, times, weights, names)
    if roles := [role for role in rows.columns if role.startswith(CONTEXT)]:
        occasions, context = number_occasions({rows.headings[r]: rows.columns[r] for r in roles})
        events = replace(events, occasions=occasions, context=context)
    return events.sorted()


def _times(rows: Rows, options: Options) -> Array | None:
    if options.time is ROW_ORDER:
        return np.arange(len(rows), dtype=np.int64)
    if "time" not in rows.columns:
        return None
    heading = rows.headings["time"]
    times = as_times(rows.columns["time"], heading, options.date_order)
    if "time of day" in rows.columns:
        clock = rows.columns["time of day"].as_text()
        since_midnight = parse_dates("1970-01-01 " + clock.values) - np.datetime64(0, "s")
        times = times + clock.by_row(since_midnight)
    blanks = np.count_nonzero(~np.isfinite(times))
    if blanks == len(times) and options.time is None:
        del rows.headings["time"]
        return None
    if blanks:
        raise DataError(
            f"{blanks:,} of the rows of {rows.label} have no time: leave them out by setting "
            f"{option('where')} to {heading + '!='!r}, or read with time=False (--no-time)"
        )
    return times


def _weights(rows: Rows, options: Options) -> Floats | None:
    if "weight" not in rows.columns:
        return None
    heading = rows.headings["weight"]
    if options.weight_of:
        kinds = rows.columns["weight"].as_text()
        known = {spell(kind): weight for kind, weight in options.weight_of.items()}
        if unknown := sorted(set(kinds.values) - known.keys()):
            raise DataError(
                f"{option('weight_of')} has no weight for {unknown[0]!r} in {heading!r}: "
                f"give it one, or leave its rows out with {option('where')}"
            )
        weights = kinds.by_row(np.array([known[kind] for kind in kinds.values]))
    else:
        weights = rows.numbers("weight")
    limits = np.finfo(np.float32)
    if wrong := np.count_nonzero(~((weights >= limits.tiny) & (weights <= limits.max))):
        raise DataError(
            f"{wrong:,} of the weights in {heading!r} are not numbers above 0: leave them out "
            f"by setting {option('where')} to {heading + '>0'!r}, or set weight=False (--no-weight)"
        )
    return weights.astype(np.float32)


def _without_rare(events: Interactions, rows: Rows, options: Options) -> Interactions:
    if options.min_user_items == options.min_item_users == 1:
        return events
    keep = with_minimum_counts(events, options.min_user_items, options.min_item_users)
    rows.left_out["under the minimum counts"] = int((~keep).sum())
    rows.refuse_empty(int(keep.sum()))
    return events.select(keep)
