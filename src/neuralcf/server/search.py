"""Finding users or items by a part of their id or name."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from neuralcf.arrays import Array, Codes
from neuralcf.engines.cpu.threads import spans

_MOST_FOUND = 20
_ENTRIES_A_BLOCK = 1024


class Search:
    """Entries are searched in `order`, which holds their codes, or else in the order of `ids`.

    A block of entries is kept as one text once it has been searched, and later searches skip the
    blocks that lack their words. A loop over every entry would keep the interpreter's lock from
    the other requests.
    """

    def __init__(self, ids: Array, names: Array | None = None, order: Array | None = None) -> None:
        self._ids = ids
        self._names = names
        self._order = order
        self._blocks: dict[int, str] = {}

    def find(self, text: str) -> Codes:
        """The codes of the first 20 entries that contain `text`, in any case."""
        matches = self._matches(text.strip().casefold())
        return np.fromiter(islice(matches, _MOST_FOUND), np.int32)

    def _matches(self, text: str) -> Iterator[int]:
        for span in spans(len(self._ids), _ENTRIES_A_BLOCK):
            if span.start not in self._blocks:
                self._blocks[span.start] = "\n".join(self._entries(span).values())
            if text in self._blocks[span.start]:
                yield from (code for code, entry in self._entries(span).items() if text in entry)

    def _entries(self, span: slice) -> dict[int, str]:
        codes = np.arange(span.start, span.stop) if self._order is None else self._order[span]
        ids = self._ids[codes].tolist()
        names = [""] * len(ids) if self._names is None else self._names[codes].tolist()
        rows = zip(codes.tolist(), ids, names, strict=True)
        return {code: f"{one} {name}".casefold() for code, one, name in rows}
