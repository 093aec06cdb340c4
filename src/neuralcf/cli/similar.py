"""`neuralcf similar` and `neuralcf embeddings`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from neuralcf.cli.lists import Length, TableFile, deliver, filter_files, filter_ids, with_filters
from neuralcf.cli.options import AsJson, ModelFile, Quiet, Threads
from neuralcf.cli.tables import check_table_output, piece_of
from neuralcf.errors import SettingError


@with_filters
def similar(
    model_file: ModelFile,
    item: Annotated[
        list[str] | None, typer.Option(help="An item's id, or several: a,b. Repeatable.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every item of the model.")] = False,
    k: Length = 10,
    output: TableFile = None,
    threads: Threads = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
    *,
    filters: dict[str, Any],
) -> None:
    """List the items most like some items, or like each."""
    from neuralcf.models.registry import load

    if bool(item) == everything:
        raise SettingError("say which items to start from: give either --item ID or --all")
    if output:
        check_table_output(output, [model_file, *filter_files(filters)])
    model = load(model_file)
    ask = model.ask(k, True, threads=threads, **filter_ids(filters, model.known_))
    lists_for = partial(model.lists_for_items, ask=ask)
    items = model.known_.item_ids.split_lists(item) if item else model.item_ids_
    deliver(lists_for, items, "item", k, output, quiet, as_json)


def embeddings(
    model_file: ModelFile,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .parquet, .csv or .jsonl file.")
    ],
    users: Annotated[
        bool, typer.Option("--users", help="The users' instead of the items'.")
    ] = False,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Write each item's vector, or each user's, with its id."""
    from neuralcf.models.registry import load

    check_table_output(output, [model_file])
    noun = "user" if users else "item"
    table = load(model_file).embeddings(f"{noun}s").reset_index()
    deliver(piece_of, table, noun, 10, output, quiet, as_json)
