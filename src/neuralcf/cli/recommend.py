"""`neuralcf recommend`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from neuralcf.cli.console import note, show_json
from neuralcf.cli.options import AsJson, IncludeSeen, ModelFile, Quiet, Threads
from neuralcf.cli.tables import check_table_output, print_table, write_table
from neuralcf.errors import SettingError
from neuralcf.text import counted

if TYPE_CHECKING:
    import pandas as pd

_ROWS_A_PIECE = 200_000


def recommend(
    model_file: ModelFile,
    user: Annotated[list[str] | None, typer.Option(help="A user's id. Repeatable.")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Every user of the model.")] = False,
    k: Annotated[int, typer.Option("-k", min=1, help="How many items for each user.")] = 10,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .csv, .tsv, .parquet or .jsonl file to write."),
    ] = None,
    include_seen: IncludeSeen = False,
    on_unknown: Annotated[
        str, typer.Option(metavar="error|popular", help="What a user who was not in training gets.")
    ] = "error",
    threads: Threads = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """List the best items for some users, or for all."""
    from neuralcf.engines.cpu.threads import spans
    from neuralcf.models.registry import load
    from neuralcf.training.run import Run, console_for

    if bool(user) == everyone:
        raise SettingError("say whom to recommend to: give either --user ID or --all")
    if output:
        check_table_output(output, [model_file])
    model = load(model_file)
    users = user or model.user_ids_

    def pieces() -> "Iterator[pd.DataFrame]":
        with Run(1, console_for(bool(output) and not quiet)).bar("Recommending") as advance:
            for span in spans(len(users), len(users) if user else _ROWS_A_PIECE // k):
                yield model.recommend(
                    users[span],
                    k,
                    exclude_seen=not include_seen,
                    on_unknown=on_unknown,
                    threads=threads,
                )
                advance((span.stop - span.start) / len(users))

    if output is None:
        print_table(pieces(), as_json)
        return
    rows = write_table(output, pieces())
    if as_json:
        show_json({"path": str(output), "rows": rows, "users": len(users)})
    elif not quiet:
        note(f"Wrote {counted(rows, 'row')} for {counted(len(users), 'user')} to {output}")
