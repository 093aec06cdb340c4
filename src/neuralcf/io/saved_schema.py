"""Reading more rows as a model's first log was read."""

import warnings
from dataclasses import replace
from typing import Any

from neuralcf.data.interactions import Interactions
from neuralcf.data.options import COLUMN_OPTIONS, ROW_ORDER, Options
from neuralcf.data.provenance import Reading
from neuralcf.errors import NeuralCFWarning
from neuralcf.io.filters import Condition, parse_conditions
from neuralcf.io.reader import read, read_request
from neuralcf.io.table import Request
from neuralcf.io.vocabulary import may_be_event_time, plain

_ROLES_OF_TEST_ROWS = "user", "item", "time", "rating"


def read_new_rows(
    reading: Reading, source: Any, n_users: int, filters: bool = True, **options: Any
) -> Interactions:
    """Read an update with the first log's columns and filters. It may have no rows.

    Baskets are numbered on from the model's `n_users`. An option replaces the first log's.
    """
    if isinstance(source, Interactions):
        return read(source, **options)
    first = reading.options
    saved = _saved_options(reading, COLUMN_OPTIONS, filters) | {"context": first.context}
    if first.names is not None:
        saved.pop("name", None)
    if options.get("weight") is not False and "weight" in reading.columns:
        saved["weight_of"] = first.weight_of
    if first.weight is False:
        saved["weight"] = False
    request = _request(reading, saved, options)
    request = replace(request, basket_numbers=iter(range(n_users + 1, 2**63)))
    return read_request(source, request, may_be_empty=True)


def read_test_rows(
    reading: Reading, source: Any, filters: bool = True, **options: Any
) -> Interactions:
    """Read test rows with the first log's filters, so that returns, say, are not scored."""
    if isinstance(source, Interactions):
        return read(source, **options)
    saved = _saved_options(reading, _ROLES_OF_TEST_ROWS, filters)
    return read_request(source, _request(reading, saved, options))


def _saved_options(reading: Reading, roles: tuple[str, ...], filters: bool) -> dict[str, Any]:
    first = reading.options
    saved: dict[str, Any] = {role: reading.columns.get(role) for role in roles}
    if first.time is False or first.time is ROW_ORDER:
        saved["time"] = first.time
    if filters:
        saved["where"] = [
            text
            for text in first.conditions
            if not _ends_in_time(parse_conditions([text])[0], reading)
        ]
        saved["min_rating"] = first.min_rating
    return saved


def _ends_in_time(condition: Condition, reading: Reading) -> bool:
    """Whether a condition only said where the first log stops, and so must not hold later."""
    is_time_column = plain(condition.column) == plain(reading.columns.get("time", ""))
    is_a_time = is_time_column or (condition.compares_dates and may_be_event_time(condition.column))
    return is_a_time and condition.sign in ("<", "<=", "=")


def _request(reading: Reading, saved: dict[str, Any], given: dict[str, Any]) -> Request:
    options = Options(**saved | given)
    if dropped := [text for text in saved.get("where", ()) if text not in options.conditions]:
        message = f"this filter replaces the first log's: to keep that, give {dropped[0]!r} too"
        warnings.warn(message, NeuralCFWarning, stacklevel=4)
    return Request(options, like=reading)
