"""Reading more rows as a model's first log was read."""

import warnings
from contextlib import ExitStack
from typing import Any

from neuralcf.data.interactions import Interactions
from neuralcf.data.reading.filters import parse_conditions
from neuralcf.data.reading.options import ROW_ORDER, Options
from neuralcf.data.reading.reader import read
from neuralcf.data.reading.text import rereadable
from neuralcf.errors import AmbiguousDateError, DataError, MissingColumnError, NeuralCFWarning

_FILTERS = ("where", "min_rating", "rating")
_MEANINGS = (*_FILTERS, "weight", "weight_of", "context")
_SPELLINGS = ("user", "item", "time", "name", "date_order", "encoding")
_DEPENDENTS = {"rating": "min_rating", "weight": "weight_of", "user": "item", "item": "user"}

Given = dict[str, Any]


def read_like(reading: Given, source: Any, **options: Any) -> Interactions:
    """With the first log's columns and filters, so that returns, say, stay out."""
    kept = _options(reading, *_MEANINGS, *_SPELLINGS)
    kept |= {"time": ROW_ORDER} if kept.get("time") == ROW_ORDER.value else {}
    if _options(reading, "names"):  # The column is the other file's.
        kept.pop("name", None)
    events, lacks = _read_what_applies(reading, source, kept, options)
    for lack in lacks:
        message = f"one of the first log's options was not applied, since {lack}"
        warnings.warn(message, NeuralCFWarning, stacklevel=3)
    return events


def read_filtered_like(reading: Given, source: Any, **options: Any) -> Interactions:
    """With only its filters. Test rows that lack their columns were cut from the filtered log."""
    return _read_what_applies(reading, source, _options(reading, *_FILTERS), options)[0]


def _options(reading: Given, *names: str) -> Given:
    return {name: value for name, value in reading.get("options", {}).items() if name in names}


def _read_what_applies(
    reading: Given, source: Any, kept: Given, options: Given
) -> tuple[Interactions, list[MissingColumnError]]:
    """Also returns each lack that changed which rows are read, or what they mean."""
    if isinstance(source, Interactions):
        return read(source, **options), []
    if "where" in kept and "where" in options:
        _note_replaced(Options(where=kept["where"]), Options(where=options["where"]))
    kept = {name: kept[name] for name in kept.keys() - options.keys()}
    lacks: list[MissingColumnError] = []
    with ExitStack() as stack:
        given = source if isinstance(source, list | tuple) else [source]
        sources = [stack.enter_context(rereadable(one)) for one in given]
        while True:
            try:
                return read(sources, **kept | options), lacks
            except AmbiguousDateError:
                order = (reading | _options(reading, "date_order")).get("date_order")
                if order is None or "date_order" in kept:
                    raise
                kept["date_order"] = order
            except MissingColumnError as lack:
                fewer, matters = _without(kept, lack), lack.option in _MEANINGS
                if fewer == kept or (matters and not _all_lack(sources, kept | options, lack)):
                    raise
                kept, lacks = fewer, lacks + [lack] * matters
                if lack.option != "name":  # The file has another source, such as `split`.
                    kept = {name: kept[name] for name in kept.keys() - {"encoding", "date_order"}}


def _note_replaced(old: Options, new: Options) -> None:
    if dropped := [one for one in old.conditions if one not in new.conditions]:
        message = f"this filter replaces the first log's: to keep that, give {dropped[0]!r} too"
        warnings.warn(message, NeuralCFWarning, stacklevel=5)


def _without(kept: Given, lack: MissingColumnError) -> Given:
    """The options that do not need the missing column."""
    lists = Options(where=kept.get("where"), context=kept.get("context"))
    others = {
        "where": [
            one for one in lists.conditions if parse_conditions([one])[0].column != lack.column
        ],
        "context": [one for one in lists.context_columns if one != lack.column],
    }.get(lack.option)
    gone = lack.option, _DEPENDENTS.get(lack.option)
    fewer = {name: value for name, value in kept.items() if name not in gone}
    return fewer | {lack.option: others} if others else fewer


def _all_lack(sources: list[Any], options: Given, lack: MissingColumnError) -> bool:
    """A filter must not be lost for the files that it can be applied to."""

    def lacks_it(source: Any) -> bool:
        try:
            read(source, **options)
        except DataError as error:
            return isinstance(error, MissingColumnError) and error.column == lack.column
        return False

    return len(sources) == 1 or all(map(lacks_it, sources))
