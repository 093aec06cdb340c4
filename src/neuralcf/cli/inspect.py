"""`neuralcf inspect`."""

from typing import Annotated, Any

import typer

from neuralcf.cli.console import show, show_json
from neuralcf.cli.reading import with_reading_options


@with_reading_options
def inspect(
    files: Annotated[
        list[str], typer.Argument(help="Files, - for standard input, or a name such as ml-1m.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")] = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Show how a file is understood: columns, counts, times, and rows left out."""
    from neuralcf.data.reading import describe, read, summarise

    events = read(files, **reading)
    if as_json:
        show_json(summarise(events))
    else:
        for line in describe(events):
            show(line)
