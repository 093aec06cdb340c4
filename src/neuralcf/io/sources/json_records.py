"""JSON lines and JSON arrays of records. A nested field is a column with a dotted name.

Python's parser is used because it can keep numbers as they are spelled, and takes fields whose
type differs from record to record. PyArrow's does neither.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from neuralcf.data.options import COLUMN_OPTIONS
from neuralcf.errors import DataError
from neuralcf.io.cells import as_texts, is_list
from neuralcf.io.sources.text import TOO_LONG, Text, is_too_long
from neuralcf.io.table import SAMPLE_ROWS, Batch, Request, Table
from neuralcf.io.vocabulary import candidates, plain

STARTS_JSON = re.compile(rb'\s*(\[\s*)?\{\s*"')
_BETWEEN_RECORDS = re.compile(r"[\s,\[\]]*")
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)

Path = tuple[str, ...]


def open_json(text: Text, request: Request) -> Table:
    """The fields are those of the first records: of as many as it takes to meet the needed ones."""
    paths: dict[Path, None] = {}
    first: list[Any] = []
    for records in _records(text):
        first += records[: SAMPLE_ROWS - len(first)]
        paths |= dict.fromkeys(path for record in records for path in _paths(record))
        if len(first) == SAMPLE_ROWS and _suffices([".".join(path) for path in paths], request):
            break
    # A field that is null in one record may hold fields in another.
    parents = {path[:end] for path in paths for end in range(len(path))}
    fields = [path for path in paths if path not in parents]

    def batches(which: Sequence[int]) -> Iterator[Batch]:
        return ([_column(records, fields[n]) for n in which] for records in _records(text))

    columns = (_column(first, path) for path in fields)
    sample = [as_texts(one.flatten() if is_list(one) else one) or [""] for one in columns]
    names = [".".join(path).strip() for path in fields]
    return Table(text.label, "JSON", names, sample, batches, untyped=True)


def _suffices(names: list[str], request: Request) -> bool:
    given = [getattr(request.options, role) for role in COLUMN_OPTIONS]
    given += [re.split("[<>=!]", condition)[0] for condition in request.options.conditions]
    has_given = {plain(name) for name in given if isinstance(name, str)} <= set(map(plain, names))
    has_items = request.about != "events" or request.options.item or candidates("item", names)
    return has_given and bool(has_items)


def _records(text: Text) -> Iterator[list[Any]]:
    """Yield the records, many at a time. One that is cut short waits for the next piece."""
    rest, line, fault, first, last = "", 1, None, b"", b""
    for piece in text.pieces():
        first, last = first or piece.lstrip()[:1], piece.rstrip()[-1:] or last
        rest += piece.decode()
        records, done, problem = _whole_records(rest)
        if not all(isinstance(record, dict) for record in records):
            raise DataError(f"{text.label} has values that are not records, as {{...}} is")
        yield records
        fault = problem and f"line {line + problem.lineno - 1}: {problem.msg}"
        if problem and "Unterminated" not in problem.msg and len(rest) - problem.pos > 100:
            break  # The fault is too far from the end for the next piece to mend it.
        if is_too_long(rest[done:]):
            raise DataError(f"{text.label} has a record {TOO_LONG}: {rest[done : done + 40]!r}")
        line, rest = line + rest.count("\n", 0, done), rest[done:]
    if fault:
        raise DataError(f"Malformed JSON in {text.label}, {fault}")
    if first == b"[" and last != b"]":
        raise DataError(f"{text.label} is cut short: its array of records is never closed")


def _whole_records(text: str) -> tuple[list[Any], int, json.JSONDecodeError | None]:
    """Return the records that parse, where they end, and why the rest does not."""
    records, done = [], 0
    if (end := text.rfind("}\n{") + 1) and text.lstrip().startswith("{"):
        with suppress(json.JSONDecodeError, RecursionError):  # Lines parse faster as one array.
            records = _DECODER.decode("[" + text[:end].replace("}\n{", "},{") + "]")
            done = end
    skip, decode = _BETWEEN_RECORDS.match, _DECODER.raw_decode
    try:
        while (done := skip(text, done).end()) < len(text):  # type: ignore[union-attr]
            record, done = decode(text, done)
            records.append(record)
    except json.JSONDecodeError as error:
        return records, done, error
    except RecursionError:
        return records, done, json.JSONDecodeError("Nested too deeply", text, done)
    return records, done, None


def _paths(value: Any, prefix: Path = ()) -> Iterator[Path]:
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from _paths(inner, (*prefix, key))
    elif isinstance(value, list) and value:
        for element in value:
            yield from _paths(element, prefix)
    elif prefix:
        yield prefix


def _column(records: list[Any], path: Path) -> Any:
    """Return a field of each record as text, or as lists of texts if a list is on its path."""
    try:
        if len(path) == 1:  # Most fields are plain, and need no look at each cell.
            with suppress(pa.ArrowTypeError):
                return pa.array([record.get(path[0]) for record in records], pa.string())
        cells = [_cell(record, path) for record in records]
        if not any(isinstance(cell, list) for cell in cells):
            return pa.array(cells, pa.string())
        lists = [cell if cell is None or isinstance(cell, list) else [cell] for cell in cells]
        return pa.array(lists, pa.list_(pa.string()))
    except UnicodeError:  # JSON can spell half of a character, as in a text that was cut short.
        mended = json.dumps(records, ensure_ascii=False).encode(errors="replace")
        return _column(json.loads(mended), path)


def _cell(value: Any, path: Path) -> Any:
    if isinstance(value, list):
        cells = (_cell(element, path) for element in value)
        return [one for cell in cells for one in (cell if isinstance(cell, list) else [cell])]
    if path:
        return _cell(value.get(path[0]), path[1:]) if isinstance(value, dict) else None
    return value if value is None or isinstance(value, str) else json.dumps(value)
