"""Reading more rows as a model's first log was read."""

import warnings
from contextlib import ExitStack
from typing import Any

from neuralcf.data.interactions import Interactions
from neuralcf.data.reading.options import ROW_ORDER
from neuralcf.data.reading.reader import read
from neuralcf.data.reading.text import rereadable
from neuralcf.errors import MissingColumnError, NeuralCFWarning

_FILTERS = ("where", "min_rating", "rating")
_MEANINGS = (*_FILTERS, "weight", "weight_of", "context")
_SPELLINGS = ("user", "item", "time", "name", "date_order", "encoding")


def read_like(reading: dict[str, Any], source: Any, **options: Any) -> Interactions:
    """With the first log's columns and filters, so that returns, say, stay out."""
    kept = _options(reading, *_MEANINGS, *_SPELLINGS)
    kept |= {"time": ROW_ORDER} if kept.get("time") == ROW_ORDER.value else {}
    if _options(reading, "names"):  # The column is the other file's.
        kept.pop("name", None)
    clock = {"time": kept["time"]} if kept.get("time") in (ROW_ORDER, False) else {}
    events, lack = _read_if_possible(source, kept, clock, options)
    if lack and kept.keys() & _MEANINGS:
        message = f"the first log's filters, weights and context were not applied, since {lack}"
        warnings.warn(message, NeuralCFWarning, stacklevel=3)
    return events


def read_filtered_like(reading: dict[str, Any], source: Any, **options: Any) -> Interactions:
    """With only its filters. Test rows that lack their columns were cut from the filtered log."""
    return _read_if_possible(source, _options(reading, *_FILTERS), {}, options)[0]


def _options(reading: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in reading.get("options", {}).items() if name in names}


def _read_if_possible(
    source: Any, wanted: dict[str, Any], otherwise: dict[str, Any], options: dict[str, Any]
) -> tuple[Interactions, MissingColumnError | None]:
    if not wanted or isinstance(source, Interactions):
        return read(source, **options), None
    with ExitStack() as stack:
        given = source if isinstance(source, list | tuple) else [source]
        sources = [stack.enter_context(rereadable(one)) for one in given]
        try:
            return read(sources, **wanted | options), None
        except MissingColumnError as error:
            return read(sources, **otherwise | options), error
