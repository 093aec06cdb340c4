"""Texts as a model file holds them: UTF-8 laid end to end."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from neuralcf.arrays import Array, Offsets

_ENCODING = "utf-8", "surrogatepass"


class Labels(NamedTuple):
    """Many texts in one array of UTF-8 bytes, with the offset at which each starts."""

    text: Array
    starts: Offsets

    @classmethod
    def of(cls, texts: Array) -> "Labels":
        listed = texts.tolist()
        joined = "".join(listed)
        text = np.frombuffer(joined.encode(*_ENCODING), np.uint8)
        starts = np.append(0, np.fromiter(map(len, listed), np.int64, len(listed)).cumsum())
        return cls(text, starts if joined.isascii() else _character_starts(text)[starts])

    def checked(self) -> "Labels":
        """Return the labels, or raise ValueError if one would not decode."""
        text, starts = self
        str(text.data, *_ENCODING)
        fits = text.dtype == np.uint8 and starts.dtype == np.int64 and starts.ndim == 1
        fits = fits and starts[0] == 0 and starts[-1] == len(text) and np.diff(starts).min() >= 0
        if not (fits and _is_first_byte(text[starts[starts < len(text)]]).all()):
            raise ValueError("the offsets of some texts do not fit them")
        return self

    def at(self, code: int) -> str:
        return str(self.text.data[self.starts[code] : self.starts[code + 1]], *_ENCODING)

    def contains(self, part: str) -> bool:
        """Whether these bytes occur anywhere, even across two labels."""
        return part.encode(*_ENCODING) in self.text.tobytes()

    def all(self) -> Array:
        joined, starts = str(self.text.data, *_ENCODING), self.starts
        if not joined.isascii():
            starts = np.searchsorted(_character_starts(self.text), starts)
        texts = [joined[first:end] for first, end in pairwise(starts.tolist())]
        return np.fromiter(texts, object, len(texts))


def _is_first_byte(text: Array) -> Array:
    return np.asarray(text & 0xC0 != 0x80)


def _character_starts(text: Array) -> Offsets:
    return np.flatnonzero(np.append(_is_first_byte(text), True))
