"""A file that lists items, such as those in stock."""

import re

from neuralcf.data.reading.names import id_column
from neuralcf.data.reading.options import Options
from neuralcf.data.reading.sources import open_table
from neuralcf.data.reading.text import ZIP, as_utf8, first_bytes, opened
from neuralcf.data.reading.vocabulary import candidates
from neuralcf.files import FilePath


def read_item_ids(path: FilePath) -> list[str]:
    """The column of items of a table with a header, or else each line."""
    with opened(path) as (file, label, folder):
        if not first_bytes(file).startswith((b"PAR1", ZIP, b"\xd0\xcf")):
            text = as_utf8(file, label, folder, None)[0].read_text(encoding="utf-8")
            lines = [line.strip() for line in text.split("\n") if line.strip()]
            if not (lines and (_is_header(lines[0]) or re.match(r'\s*(\[\s*)?\{\s*"', text))):
                return [_unquoted(line) for line in lines]
    with open_table(path, Options(item="id", header=True)) as table:
        (column,) = table.load([id_column(table, "item")])
    return [text for text in column.as_text().values if text]


def _is_header(line: str) -> bool:
    """Of several columns. That of a single column is harmless: it is no item's id."""
    cells = [cell.strip('" ') for cell in line.replace(";", ",").replace("\t", ",").split(",")]
    return len(cells) > 1 and bool(candidates("item", cells) or "id" in map(str.lower, cells))


def _unquoted(line: str) -> str:
    return line[1:-1].replace('""', '"') if len(line) > 1 and line[0] == line[-1] == '"' else line
