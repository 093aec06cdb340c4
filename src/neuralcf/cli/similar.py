"""`neuralcf similar` and `neuralcf embeddings`."""

from functools import partial
from typing import Annotated, Any

import typer

from neuralcf.cli.lists import (
    Length,
    Output,
    deliver,
    filter_files,
    filter_ids,
    with_filters,
    with_output,
)
from neuralcf.cli.options import ModelFile, Threads
from neuralcf.cli.tables import piece_of
from neuralcf.errors import SettingError


@with_filters
@with_output
def similar(
    model_file: ModelFile,
    item: Annotated[
        list[str] | None, typer.Option(help="An item's id, or several: a,b. Repeatable.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every item of the model.")] = False,
    k: Length = 10,
    threads: Threads = None,
    *,
    output: Output,
    filters: dict[str, Any],
) -> None:
    """List the items most like some items, or like each."""
    from neuralcf.models.registry import load

    if bool(item) == everything:
        raise SettingError("say which items to start from: give either --item ID or --all")
    output.check([model_file, *filter_files(filters)])
    model = load(model_file)
    ask = model.ask(k, True, threads=threads, **filter_ids(filters, model.known_))
    lists_for = partial(model.lists_for_items, ask=ask)
    items = model.known_.item_ids.split_lists(item) if item else model.item_ids_
    deliver(lists_for, items, "item", k, output, model.known_.reading.access)


@with_output
def embeddings(
    model_file: ModelFile,
    users: Annotated[
        bool, typer.Option("--users", help="The users' instead of the items'.")
    ] = False,
    *,
    output: Output,
) -> None:
    """Write each item's vector, or each user's, with its id."""
    from neuralcf.models.registry import load

    if output.destination is None and not output.as_json:
        raise SettingError("say where the vectors go, as -o items.parquet")
    output.check([model_file])
    noun = "user" if users else "item"
    model = load(model_file)
    table = model.embeddings(f"{noun}s").reset_index()
    deliver(piece_of, table, noun, 10, output, model.known_.reading.access)
