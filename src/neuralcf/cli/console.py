"""What the commands print: results to standard output, everything else to standard error."""

import json
import sys
from collections.abc import Iterable, Sequence

from neuralcf.locations import without_passwords
from neuralcf.text import printable, table


def show(text: str = "") -> None:
    """Print a result, with control characters spelled out."""
    print("\n".join(map(printable, text.split("\n"))))


def note(text: str) -> None:
    """Print a remark or an error, without any password."""
    print(printable(without_passwords(text)), file=sys.stderr)


def show_json(value: object) -> None:
    """Print a value as one line of JSON."""
    print(json.dumps(value, allow_nan=False))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows in columns under a header."""
    print(table(header, rows))
