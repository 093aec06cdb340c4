"""The columns of a log, and an account of every row that is left out of it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from neuralcf.access import Access
from neuralcf.arrays import Array
from neuralcf.data.options import Options, option
from neuralcf.data.provenance import Source
from neuralcf.errors import DataError
from neuralcf.io.columns import Column
from neuralcf.io.filters import Condition
from neuralcf.io.values import as_numbers
from neuralcf.text import counted

Key: TypeAlias = str | Condition
"""A role, or the condition that a column is loaded for."""


@dataclass
class Rows:
    """The columns that were read from one or more sources, before filters."""

    label: str
    columns: dict[Key, Column]
    headings: dict[str, str]
    """What the source calls each role's column."""
    sources: list[Source]
    access: Access
    left_out: Counter[str]
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.columns.get("user", ()))

    def drop(self, unwanted: Array, reason: str) -> None:
        if unwanted.any():
            self.left_out[reason] += int(unwanted.sum())
            self.columns = {key: column.take(~unwanted) for key, column in self.columns.items()}

    def numbers(self, role: str) -> Array:
        return as_numbers(self.columns[role], self.headings[role])

    def refuse_empty(self, remaining: int) -> None:
        if not remaining:
            reasons = ", ".join(f"{n:,} {reason}" for reason, n in (+self.left_out).items())
            raise DataError(f"{self.label} has no rows" + (reasons and f" left: {reasons}"))

    def apply_filters(self, options: Options, date_order: str | None) -> None:
        """Keep the rows that have both ids and meet every condition."""
        if "session" in self.columns:
            self._fill_from_first_lines()
        self.drop(self.columns["user"].blank() & self.columns["item"].blank(), "with no ids")
        self.drop(self.columns["user"].blank(), "with a blank user")
        self.drop(self.columns["item"].blank(), "with a blank item")
        conditions = [key for key in self.columns if isinstance(key, Condition)]
        time_heading = self.headings.get("time", "")
        for condition in conditions:
            self._note_blanks(condition)
        for condition in conditions:
            holds = condition.holds(self.columns.pop(condition), date_order, time_heading)
            self.drop(~holds, f"without {condition}")
        if options.min_rating is not None:
            self.drop(self.columns["rating"].blank(), "with a blank rating")
            too_low = self.numbers("rating") < float(options.min_rating)
            self.drop(too_low, f"rated below {options.min_rating:g}")
        elif "rating" in self.columns and self.sources[0].format == "ratings":
            # The loader of He et al. does the same.
            self.drop(self.numbers("rating") <= 0, "rated 0 or less")

    def _fill_from_first_lines(self) -> None:
        """Shops export an order's customer, date and status on its first line only."""
        sessions = self.columns["session"].as_text()
        distinct = np.unique(sessions.values, return_inverse=True)[1]
        _, firsts, places = np.unique(sessions.by_row(distinct), True, True)
        own_row = np.arange(len(self))
        first_row = np.where(sessions.blank(), own_row, firsts[places])
        for key, column in self.columns.items():
            is_of_order = key in ("user", "time", "time of day") or isinstance(key, Condition)
            if is_of_order and column.blank()[first_row != own_row].all():
                self.columns[key] = column.take(first_row)

    def _note_blanks(self, condition: Condition) -> None:
        blanks = int(self.columns[condition].blank().sum())
        if blanks and "" not in condition.values:
            fate = "keeps" if condition.sign == "!=" else "leaves out"
            note = f"'{condition}' {fate} {counted(blanks, 'row')} where that column is blank"
            if "session" not in self.columns:
                note += f"; if only an order's first line has a value, set {option('session')}"
            self.notes.append(note)
