"""The needed columns of all the sources, and an account of every row that is left out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from neuralcf.arrays import Array
from neuralcf.data.reading.filters import parse_conditions
from neuralcf.data.reading.options import Options
from neuralcf.data.reading.roles import assign_roles, locate
from neuralcf.data.reading.sources import open_table
from neuralcf.data.reading.table import Column, Table
from neuralcf.data.reading.values import as_numbers
from neuralcf.errors import DataError

CONTEXT = "context "
"""How the role of a context column starts."""


@dataclass
class Rows:
    label: str
    columns: dict[str, Column]
    """By role. A column that a condition needs is under the condition's text."""
    headings: dict[str, str]
    """What the source calls each role's column."""
    sources: list[dict[str, Any]]
    left_out: Counter[str] = field(default_factory=Counter)

    def __len__(self) -> int:
        return len(self.columns["user"])

    def drop(self, unwanted: Array, reason: str) -> None:
        if unwanted.any():
            self.left_out[reason] += int(unwanted.sum())
            self.columns = {role: column.take(~unwanted) for role, column in self.columns.items()}

    def numbers(self, role: str) -> Array:
        return as_numbers(self.columns[role], self.headings[role])

    def refuse_empty(self, remaining: int) -> None:
        if not remaining:
            reasons = ", ".join(f"{n:,} {reason}" for reason, n in (+self.left_out).items())
            raise DataError(f"{self.label} has no rows" + (reasons and f" left: {reasons}"))


def gather(sources: Sequence[Any], options: Options) -> Rows:
    """The rows of all the sources that have both ids and pass the filters."""
    rows = _joined([_load(source, options) for source in sources])
    for condition in parse_conditions(options.conditions):
        holds = condition.holds(rows.columns.pop(str(condition)), options.date_order)
        rows.drop(~holds, f"without {condition}")
    if options.min_rating is not None:
        rows.drop(rows.columns["rating"].blank(), "with a blank rating")
        rows.drop(
            rows.numbers("rating") < options.min_rating, f"rated below {options.min_rating:g}"
        )
    rows.refuse_empty(len(rows))
    return rows


def _load(source: Any, options: Options) -> Rows:
    with open_table(source, options) as table:
        if not any(table.sample):
            raise DataError(f"{table.label} has no rows")
        roles = assign_roles(table, options)
        for name in options.context_columns:
            roles[f"{CONTEXT}{name}"] = locate(table, name, "context")
        headings = {role: table.names[n] for role, n in roles.items()}
        as_text = {position for role, position in roles.items() if role != "time"}
        for condition in parse_conditions(options.conditions):
            roles[str(condition)] = locate(table, condition.column, "where")
            as_text |= {roles[str(condition)]} if condition.compares_text else set()
        table.dates = None if roles.get("time") in as_text else roles.get("time")
        positions = sorted(set(roles.values()))
        loaded = dict(zip(positions, table.load(positions), strict=True))
    columns = {role: loaded[n] for role, n in roles.items()}
    record = {
        "name": Path(table.label).name,
        "format": table.format,
        "encoding": table.encoding,
        "unused_columns": [name for n, name in enumerate(table.names) if n not in loaded],
    }
    rows = Rows(table.label, columns, headings, [record], table.left_out)
    _drop_non_events(rows, table)
    if table.format == "ratings" and "rating" in roles and options.min_rating is None:
        rows.drop(rows.numbers("rating") <= 0, "rated 0 or less")  # As the authors' loader does.
    return rows


def _drop_non_events(rows: Rows, table: Table) -> None:
    if table.has_header and table.format.startswith(("text", "workbook")):
        rows.drop(_is_heading(rows, "user") & _is_heading(rows, "item"), "repeating the header")
    rows.drop(rows.columns["user"].blank() & rows.columns["item"].blank(), "with no ids")
    rows.drop(rows.columns["user"].blank(), "with a blank user")
    rows.drop(rows.columns["item"].blank(), "with a blank item")


def _is_heading(rows: Rows, role: str) -> Array:
    column = rows.columns[role]
    if column.values.dtype == object and (same := column.values == rows.headings[role]).any():
        return column.by_row(same)
    return np.zeros(len(column), bool)


def _joined(parts: list[Rows]) -> Rows:
    first = parts[0]
    for part in parts:
        for role in ("time", "time of day", "weight"):
            if (role in part.columns) != (role in first.columns):
                advice = "read with time=False (--no-time)" if "time" in role else "give both one"
                raise DataError(
                    f"only one of {first.label} and {part.label} has a {role} column: {advice}"
                )
    roles = [role for role in first.columns if all(role in part.columns for part in parts)]
    return Rows(
        ", ".join(part.label for part in parts),
        {role: Column.joined([part.columns[role] for part in parts]) for role in roles},
        {role: name for role, name in first.headings.items() if role in roles},
        [source for part in parts for source in part.sources],
        sum((part.left_out for part in parts), Counter()),
    )
