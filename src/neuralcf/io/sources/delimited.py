"""Text tables, parsed by PyArrow a block at a time, with no row invented or lost."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from neuralcf.errors import DataError
from neuralcf.io.sources.dialect import STAND_IN, Dialect
from neuralcf.io.sources.quoting import Quoting
from neuralcf.io.sources.text import TOO_LONG, Text, is_too_long
from neuralcf.io.table import Batch, Table
from neuralcf.io.vocabulary import layout_advice


def open_delimited(text: Text, dialect: Dialect) -> Table:
    top = dict(enumerate(dialect.table[0] if dialect.has_header else ()))
    names = [top.get(n) or str(n + 1) for n in range(len(dialect.sample))]
    format = f"text separated by {dialect.separator!r}"
    table = Table(text.label, format, names, dialect.sample, _Parser(text, dialect).batches)
    table.has_header, table.untyped, table.separator = dialect.has_header, True, dialect.separator
    table.left_out["above the table"] = len(dialect.rows) - len(dialect.table)
    return table


class _BadRowError(Exception):
    """Its arguments are the row's text and what is wrong with it."""


class _Parser:
    def __init__(self, text: Text, dialect: Dialect) -> None:
        self.text, self.dialect = text, dialect
        self.width = len(dialect.sample)
        self.delimiter = dialect.delimiter
        self.quoting = Quoting(dialect)
        self.is_aligned = dialect.separator == " " and any(
            line.startswith(" ") or "  " in line for line in dialect.lines.values()
        )

    def batches(self, which: Sequence[int]) -> Iterator[Batch]:
        """A row that a block ends in the middle of is carried over to the next."""
        carried = b""
        try:
            for block in self._blocks():
                columns, carried = self._parse_any_quoting(carried + block, which, False)
                yield columns
            if carried:
                yield self._parse_any_quoting(carried, which, True)[0]
        except _BadRowError as error:
            raise DataError(self._message(*error.args)) from None

    def _blocks(self) -> Iterator[bytes]:
        """Yield the lines under the header, with a delimiter of one byte between cells."""
        to_skip = self.dialect.first_row - 1
        for block in self.text.blocks():
            if to_skip:
                *skipped, block = block.split(b"\n", to_skip)
                to_skip -= len(skipped)
            if self.delimiter == STAND_IN:
                block = block.replace(self.dialect.separator.encode(), STAND_IN.encode())
            if self.is_aligned:
                block = re.sub(rb'("[^"]*")|(?m:^ +)|(?<= ) +', rb"\1", block)
            yield block

    def _parse_any_quoting(
        self, block: bytes, which: Sequence[int], is_last: bool
    ) -> tuple[Batch, bytes]:
        faults = []
        for spelling in self.quoting.readings(block):
            try:
                return self._parse(spelling, which, is_last)
            except _BadRowError as fault:
                faults.append(fault)
        raise faults[0]

    def _parse(self, block: bytes, which: Sequence[int], is_last: bool) -> tuple[Batch, bytes]:
        """Return the columns of the block's whole rows, and the text of an unfinished one."""
        has_quotes = b'"' in block
        read = range(self.width) if has_quotes else sorted(set(which))
        table, misfits, unfinished = self._read(block, read)
        if has_quotes and (
            row := self.quoting.misquoted_row(block[: len(block) - len(unfinished)])
        ):
            raise _BadRowError(row, "has a quote out of place")
        if unfinished and is_last:
            raise _BadRowError(unfinished, "has a quote out of place, which is never closed")
        if is_too_long(unfinished):
            raise _BadRowError(unfinished, f"opens a quoted cell {TOO_LONG}")
        if misfits := [row for row in misfits if row.text.strip(f' \t\x1a"{self.delimiter}')]:
            table = self._read(self._without_padding(block, misfits), read)[0]
        columns = {position: table[str(position)].combine_chunks() for position in read}
        for position in read if has_quotes else ():
            if cell := self.quoting.swallowed_rows(columns[position], position):
                problem = "has a quote that takes the next lines, which look like rows, as one cell"
                start = block.rfind(b"\n", 0, block.find(cell.replace('"', '""').encode())) + 1
                raise _BadRowError(block[start:], problem)
            if self.delimiter == STAND_IN:
                separator = self.dialect.separator
                columns[position] = pc.replace_substring(columns[position], STAND_IN, separator)
        return [columns[position] for position in which], unfinished

    def _read(self, block: bytes, which: Sequence[int]) -> tuple[Any, list[Any], bytes]:
        """Return a table, the rows that do not have its width, and any unfinished row.

        A probe follows the block. Outside quotes it is a row of one cell; inside, it closes them
        and makes that row too wide. Either way the parser reports the text that it belongs to.
        """
        probe = b'"' + self.delimiter.encode() * self.width
        names = list(map(str, range(self.width)))
        misfits: list[Any] = []

        def note(row: Any) -> str:
            misfits.append(row)
            return "skip"

        table = csv.read_csv(
            pa.BufferReader(block + probe),
            csv.ReadOptions(
                use_threads=False, block_size=len(block) + len(probe) + 1, column_names=names
            ),
            csv.ParseOptions(
                delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=note
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=list(map(str, which)),
            ),
        )
        return table, misfits, misfits.pop().text.encode()[: -len(probe)]

    def _without_padding(self, block: bytes, misfits: list[Any]) -> bytes:
        """Return the block without the empty cells that make rows too wide; refuse other rows."""
        pieces, done, block = [], 0, b"\n" + block
        for row in misfits:
            text, surplus = row.text.encode(), row.actual_columns - self.width
            kept, *extra = text.rsplit(self.delimiter.encode(), max(surplus, 0))
            if surplus < 0 or any(cell.strip() not in (b"", b'""') for cell in extra):
                amount = "fewer" if surplus < 0 else "more"
                cells = f"the {self.width} cells of line {self.dialect.start}"
                raise _BadRowError(text, f"has {amount} than {cells}")
            start = block.index(b"\n" + text + b"\n", done) + 1
            pieces += [block[done:start], kept]
            done = start + len(text)
        return b"".join([*pieces, block[done:]])

    def _message(self, row: bytes, problem: str) -> str:
        """Lines are counted only now, so that a sound file does not pay for it."""
        line, place, number = row.partition(b"\n")[0], "a row", self.dialect.first_row
        for block in self._blocks():
            if (start := (b"\n" + block).find(b"\n" + line + b"\n")) >= 0:
                number += block.count(b"\n", 0, start)
                place = f"line {number}"
                break
            number += block.count(b"\n")
        shown = line[:80].decode(errors="replace").replace(STAND_IN, self.dialect.separator)
        advice = layout_advice([], self.dialect.sample_of_all, self.dialect.regularity < 0.9)
        return f"{self.text.label}, {place} {problem}: {shown!r}{advice}"
