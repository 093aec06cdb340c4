"""Upgrading the files of older releases as they are loaded. No other module knows an old format."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash

from neuralcf.arrays import Weights, bincount

FORMAT_VERSION = 4

Document = dict[str, Any]


def checksum_of(version: int) -> tuple[str, Any]:
    """Return the key of a format's checksum in the document, and a new hash of its kind."""
    return ("checksum", xxhash.xxh3_128()) if version >= 3 else ("sha256", hashlib.sha256())


def upgrade(document: Document, arrays: Weights) -> None:
    """Bring a file's contents to the current format, in place."""
    for version in range(document["format"], FORMAT_VERSION):
        _UPGRADES[version](document, arrays)


def _from_format_1(document: Document, arrays: Weights) -> None:
    """Format 1 has no features, and keeps the order of a history without its times."""
    document["features"] = {}
    arrays["clock"] = np.empty(0, np.int64)


def _from_format_2(document: Document, arrays: Weights) -> None:
    """Format 2 differs only in its checksum, and in having no index."""


def _from_format_3(document: Document, arrays: Weights) -> None:
    """Format 3 need not have the items' popularity, and names no source's columns."""
    if "popularity" not in arrays:
        is_text = "item_ids_starts" in arrays
        n_items = len(arrays["item_ids_starts"]) - 1 if is_text else len(arrays["item_ids"])
        # A forged code must not decide how much memory counting takes. It is refused later.
        seen = arrays["seen_codes"].clip(0, n_items - 1)
        arrays["popularity"] = bincount(seen, n_items).astype(np.float32)


_UPGRADES: dict[int, Callable[[Document, Weights], None]] = {
    1: _from_format_1,
    2: _from_format_2,
    3: _from_format_3,
}
