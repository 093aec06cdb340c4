"""Checks on the quotes of a text table. PyArrow would join rows at a stray one, in silence."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from neuralcf.io.sources.dialect import Dialect

_QUOTED = rb'"(?:[^"]++|"")*+"'
# Where quoting is the rule, a cell of a few lines that each look like a row is taken at its word.
_MIN_SWALLOWED_LINES = 5


class Quoting:
    def __init__(self, dialect: Dialect) -> None:
        self.width = len(dialect.sample)
        self.edge = edge = b"\\x%02x" % ord(dialect.delimiter)
        self.is_optional = dialect.separator not in ",;"
        """Files with tabs and the like often have no quoting, and a quote is a mere character."""
        padding = b"" if dialect.delimiter == " " else b" *"
        cell = rb'(?:%s%s|%s(?:[^" \n%s][^\n%s]*+)?)' % (_QUOTED, padding, padding, edge, edge)
        self.sound_rows = re.compile(rb"(?:%s(?:%s%s)*+\n)*+" % (cell, edge, cell))
        self.is_edge = np.isin(np.arange(256), list(b'"\n' + dialect.delimiter.encode()))
        self.first_cells = set(map(_shape, dialect.sample[0]))

    def readings(self, block: bytes) -> Iterator[bytes]:
        """Yield the block, and then what each other habit of quoting means by it, as RFC 4180."""
        yield block
        if b'"' not in block:
            return
        start, end = rb"(?<![^\n%s])" % self.edge, rb"(?=[\n%s])" % self.edge
        yield re.sub(rb'%s *("(?:[^"]++|"")*+(?:"|\Z))' % start, rb"\1", block)
        if b'\\"' in block:
            yield re.sub(rb'\\(["\\])', lambda found: found[1].replace(b'"', b'""'), block)
        if self.is_optional:
            bare = rb'(?!"[^"\n%s]*"%s)"[^\n%s]*' % (self.edge, end, self.edge)
            yield re.sub(start + b" *" + bare, _quoted, block)

    def misquoted_row(self, rows: bytes) -> bytes | None:
        """Return the text from the first row that has a quote out of place, if there is one."""
        data = np.frombuffer(rows, np.uint8)
        quotes = np.flatnonzero(data == ord('"'))
        # Nearly always quotes open and close cells in turn, which is far quicker to see.
        neighbours = data.take(quotes[::2] - 1), data.take(quotes[1::2] + 1)
        if len(quotes) % 2 == 0 and all(self.is_edge.take(one).all() for one in neighbours):
            return None
        sound = self.sound_rows.match(rows)
        return rows[sound.end() if sound else 0 :] or None

    def swallowed_rows(self, cells: Any, position: int) -> str | None:
        """Return a cell that a stray quote opened and one in the same column closed, rows later."""
        if not len(cells) or b"\n" not in cells.buffers()[2].to_pybytes():
            return None
        edge = self.edge.decode()

        def line(edges: int) -> str:
            return rf"[^\n{edge}]*" + rf"{edge}[^\n{edge}]*" * edges

        between = 0 if self.is_optional else _MIN_SWALLOWED_LINES - 1
        whole = rf"(?:\n+{line(self.width - 1)}){{{between},}}"
        pattern = rf"\A{line(self.width - 1 - position)}{whole}\n+{line(position)}\z"
        for cell in cells.filter(pc.match_substring_regex(cells, pattern)).to_pylist():
            firsts = re.findall(rf"\n([^\n{edge}]*){edge}", cell)
            if 2 * sum(_shape(one.strip()) in self.first_cells for one in firsts) >= len(firsts):
                return str(cell)
        return None


def _quoted(found: re.Match[bytes]) -> bytes:
    return b'"' + found[0].replace(b'"', b'""') + b'"'


def _shape(text: str) -> str:
    """Return "a_a" for "user_017": a text without its particular letters and digits."""
    return re.sub(r"[^\W_]+", "a", text)
