"""Ranked lists as columns in the caller's ids, and those as a pandas table."""

from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from neuralcf.arrays import Array, Codes
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.ranking.top_k import Top

if TYPE_CHECKING:
    import pandas as pd

Columns: TypeAlias = dict[str, Array]


def columns_of(
    top: Top,
    known: TrainingData,
    before: Columns,
    after: Columns | None = None,
    reasons: list[list[Codes]] | None = None,
) -> Columns:
    """A row for each listed item. `before` and `after` are columns with a value for each list."""
    rows, places = np.nonzero(top.items >= 0)
    items, ids = top.items[rows, places], known.item_ids
    columns = {name: values[rows] for name, values in before.items()}
    columns |= {"item_id": ids.take(items), "score": top.scores[rows, places], "rank": places + 1}
    columns |= {} if known.item_names is None else {"item_name": known.item_names[items]}
    columns |= {name: values[rows] for name, values in (after or {}).items()}
    if reasons is not None:
        lists = (ids.take(codes).tolist() for each in reasons for codes in each)
        columns["because"] = np.fromiter(lists, object, len(items))
    return columns


def frame_of(columns: Columns) -> "pd.DataFrame":
    """pandas' usual constructor takes longer than ranking a catalogue for one user."""
    import pandas as pd
    from pandas.api.internals import create_dataframe_from_blocks  # type: ignore[import-not-found]

    def block(values: Array) -> Any:
        is_text = values.dtype == object and pd.api.types.infer_dtype(values) == "string"
        return pd.array(values, dtype=_text_type()) if is_text else values[None]

    blocks = [(block(values), np.array([n])) for n, values in enumerate(columns.values())]
    index = pd.RangeIndex.from_range(range(len(columns["rank"])))
    return create_dataframe_from_blocks(blocks, index, _header(*columns).view())  # type: ignore[no-any-return]


@cache
def _header(*names: str) -> Any:
    import pandas as pd

    return pd.Index(names)


@cache
def _text_type() -> Any:
    return _header("text").dtype
