"""What every kind of source is opened as: named columns that are loaded on request."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from neuralcf.arrays import Array
from neuralcf.data.ids import spell

SAMPLE_ROWS = 500


@dataclass(frozen=True)
class Column:
    """Row `n` holds `values[codes[n]]`, so that a text is cleaned once however often it occurs.

    Without codes, `values` has an entry a row. Every value is in use. A blank is "", NaN or NaT.
    """

    values: Array
    codes: Array | None = None
    untyped: bool = False
    """The source is text, in which 7 and "7" look the same."""
    past_hour: Array | None = None
    """Each row's minutes and seconds, in nanoseconds, where its date has zeros for them."""

    @classmethod
    def of(cls, data: Any, untyped: bool = False) -> "Column":
        """From an array or a pandas column of any type."""
        import pandas as pd

        series = pd.Series(data, copy=False)
        if isinstance(series.dtype, pd.DatetimeTZDtype):
            series = series.dt.tz_convert(None)
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "ifM":
            return cls(series.to_numpy(), untyped=untyped)
        codes, distinct = pd.factorize(series)
        values = np.asarray(distinct, object)
        if not untyped:
            untyped = pd.api.types.infer_dtype(values) not in ("string", "mixed", "mixed-integer")
        blank = [""] if (codes < 0).any() else []  # Last, since a missing value has the code -1.
        return cls(np.array([*map(spell, values), *blank], object), codes, untyped)

    @classmethod
    def joined(cls, parts: Sequence["Column"]) -> "Column":
        if len(parts) == 1:
            return parts[0]
        if all(part.codes is None and part.values.dtype == parts[0].values.dtype for part in parts):
            return cls(np.concatenate([part.values for part in parts]))
        parts = [part.as_text() for part in parts]
        ends = np.cumsum([len(part.values) for part in parts])
        codes = [
            part.by_row(np.arange(end - len(part.values), end))
            for part, end in zip(parts, ends, strict=True)
        ]
        values = np.concatenate([part.values for part in parts])
        joined = cls(values, np.concatenate(codes), all(part.untyped for part in parts))
        if all(part.past_hour is None for part in parts):
            return joined
        rests = [np.zeros(len(p), np.int64) if p.past_hour is None else p.past_hour for p in parts]
        return replace(joined, past_hour=np.concatenate(rests))

    def __len__(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    def by_row(self, by_value: Array) -> Array:
        """Spread something known of each value over the rows."""
        return by_value if self.codes is None else by_value[self.codes]

    def blank(self) -> Array:
        """Marks the blank rows."""
        if self.values.dtype != object:
            return np.isnan(self.values)
        blank = self.values == ""
        return self.by_row(blank) if blank.any() else np.zeros(len(self), bool)

    def as_text(self) -> "Column":
        if self.values.dtype == object:
            return self
        import pandas as pd

        return Column.of(pd.Series(self.by_row(self.values)).astype("category"), untyped=True)

    def take(self, keep: Array | slice) -> "Column":
        """The marked rows, and only the values that they use."""
        if self.codes is None:
            return replace(self, values=self.values[keep])
        codes = self.codes[keep]
        used = np.zeros(len(self.values), bool)
        used[codes] = True
        if not used.all():
            codes = (np.cumsum(used, dtype=np.int32) - 1)[codes]
        past_hour = None if self.past_hour is None else self.past_hour[keep]
        return replace(self, values=self.values[used], codes=codes, past_hour=past_hour)

    def texts(self, rows: int = SAMPLE_ROWS) -> list[str]:
        """The first rows, spelled out."""
        head = self.take(slice(rows)).as_text()
        return list(head.by_row(head.values))


@dataclass
class Table:
    label: str
    """What messages call the source."""
    format: str
    names: list[str]
    sample: list[list[str]]
    """The first cells of each column, as text."""
    load: Callable[[Sequence[int]], list[Column]]
    """Reads the columns at these positions."""
    has_header: bool = True
    encoding: str | None = None
    left_out: Counter[str] = field(default_factory=Counter)
    """Lines that are not rows, by reason. It is complete after `load`."""
    dates: int | None = None
    """Set before `load`: a column that will be read only as times, so it may use `past_hour`."""

    @classmethod
    def of_columns(cls, label: str, format: str, columns: dict[str, Column]) -> "Table":
        held = list(columns.values())
        sample = [column.texts() for column in held]
        return cls(label, format, list(columns), sample, lambda which: [held[n] for n in which])
