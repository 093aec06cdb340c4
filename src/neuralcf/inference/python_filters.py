"""Checks and reads what a Python caller gives as `allow` and `deny`.

A path is read as a file here, so nothing that a server's client sent may come this way.
"""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sized
from contextlib import suppress
from numbers import Number
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np

from neuralcf.arrays import Array, Codes
from neuralcf.data.ids import IdMap, as_id_array, named, spell
from neuralcf.errors import DataError, NeuralCFWarning, SettingError, UnknownIdError
from neuralcf.inference.query import barred_codes

_FILE_ENDING = re.compile(
    r"\.(csv|tsv|tab|txt|dat|list|lst|parquet|pq|(nd)?jsonl?|xls[xm]?|gz|bz2|xz|zst|zip)$",
    re.IGNORECASE,
)
_NEVER_AN_ID = Iterable, Sized, Callable, os.PathLike
_CALLER_LEVEL = 5


def checked_barred_items(item_ids: IdMap, allow: Any, deny: Any) -> Array | None:
    """Mark the items that a Python caller's filters rule out, or return None if there are none."""
    allowed = _filter_codes("allow", allow, item_ids)
    denied = _filter_codes("deny", deny, item_ids)
    return barred_codes(len(item_ids), allowed, denied)


def _filter_codes(name: str, given: Any, item_ids: IdMap) -> Codes | None:
    """Return the item codes that the filter `name` lists, with -1 for each unknown id.

    `given` is None, one id, a collection of ids or the path of a file that lists them.
    Anything else is an error, and so is an `allow` with ids of which none is known.
    """
    if given is None:
        return None
    if isinstance(given, np.ndarray) and not given.ndim:
        given = given.item()
    _check_kind(name, given)
    if isinstance(given, str | os.PathLike):
        text = os.fsdecode(given)
        if (codes := item_ids.encode(text))[0] >= 0:
            return codes
        if isinstance(given, os.PathLike) or _is_path(text, item_ids):
            return _codes_in_file(name, text, item_ids)
        if item_ids.split_lists([text]) != [text]:
            raise SettingError(f"{name} got the one id {text!r}: give several ids as a list")
    ids = as_id_array(given)
    codes = item_ids.encode(ids)
    _check_not_a_mask(name, ids, len(item_ids))
    unknown = ids[codes < 0]
    if len(unknown):
        _check_are_ids(name, unknown)
        if len(unknown) == len(ids):
            _check_unknown_ids(name, given, ids, item_ids)
    return codes


def _check_kind(name: str, given: Any) -> None:
    if isinstance(given, Mapping):
        raise SettingError(
            f"{name} takes item ids that apply to every list, not a mapping: give its keys or "
            "values as a list, or make one call for each user"
        )
    is_collection = isinstance(given, Iterable) or hasattr(given, "__array__")
    is_single = isinstance(given, Number | UUID | os.PathLike)
    if isinstance(given, bytes | bytearray) or not (is_collection or is_single):
        raise SettingError(
            f"{name} takes an item id, a list of ids or a file's path, not {type(given).__name__}"
        )


def _is_path(text: str, item_ids: IdMap) -> bool:
    """Whether a text that is no known id names a file, or was plainly meant to."""
    if _FILE_ENDING.search(text) or _existing(text):
        return True
    path = Path(text)
    if path.parent.name and _existing(str(path.parent)):
        return True
    first_id = spell(item_ids.take(np.zeros(1, np.int32))[0])
    starts = "/", "./", "../", "~/"  # The ids of web pages may start so too.
    return text.startswith(starts) and not first_id.startswith(starts)


def _existing(text: str) -> Path | None:
    """Return the absolute path that a text names, or None if nothing is there."""
    with suppress(OSError, RuntimeError):  # An id may be too long for a path, or start with ~.
        path = Path(text).expanduser().absolute()
        if text and path.exists():
            return path
    return None


def _codes_in_file(name: str, path: str, item_ids: IdMap) -> Codes:
    from neuralcf.io.id_lists import read_item_ids  # Plain recommending does without.

    file = _existing(path)
    if file is None or file.is_dir():
        raise DataError(
            f"{name}={path!r} is neither a file nor an item that the model knows: check the "
            "path, or put an id in a list"
        )
    listed = read_item_ids(file)
    codes = item_ids.encode(listed)
    if (codes >= 0).any():
        return codes
    message = f"{path} lists no items"
    if listed:
        message = f"the model knows none of the items in {path}, such as {listed[0]!r}"
        if name == "allow":
            raise UnknownIdError(message)
    warnings.warn(message, NeuralCFWarning, stacklevel=_CALLER_LEVEL)
    return codes


def _check_not_a_mask(name: str, ids: Array, n_items: int) -> None:
    """Refuse a 0 or a 1 for each item of the catalogue, which would pass for the ids 0 and 1."""
    if len(ids) == n_items > 2 and all(spell(one) in ("0", "1") for one in ids):
        raise _mask_error(name)


def _mask_error(name: str) -> SettingError:
    return SettingError(
        f"{name} takes item ids, not a mask of true and false: select the ids, as in ids[mask]"
    )


def _check_are_ids(name: str, unknown: Array) -> None:
    """Refuse values that are unknown only because they are no ids at all."""
    kinds = set(map(type, unknown)) if unknown.dtype == object else {unknown.dtype.type}
    for kind in kinds:
        if issubclass(kind, bool | np.bool_):
            raise _mask_error(name)
        if not issubclass(kind, str) and issubclass(kind, _NEVER_AN_ID):  # type: ignore[arg-type]
            raise SettingError(
                f"{name} takes one flat list of item ids, but it holds a value of type "
                f"{kind.__name__}"
            )


def _check_unknown_ids(name: str, given: Any, ids: Array, item_ids: IdMap) -> None:
    """Refuse a filter without any known id, unless it is a `deny` that can be meant so."""
    index: Any = getattr(given, "index", None)
    has_labels = hasattr(index, "dtype") and (index.name is not None or index.dtype.kind != "i")
    if has_labels and (item_ids.encode(list(index)) >= 0).any():
        raise SettingError(f"{name} has the item ids in its index, not its values: give .index")
    if len(ids) == 1 and _FILE_ENDING.search(path := spell(ids[0])) and _existing(path):
        raise SettingError(f"a list in {name} holds only ids: give the path {path!r} by itself")
    if name == "allow":
        raise UnknownIdError(
            f"the model knows none of the items in allow, so every list would be empty: "
            f"{named(ids)}"
        )
