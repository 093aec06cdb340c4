"""`neuralcf recommend`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from neuralcf.cli.console import note
from neuralcf.cli.lists import (
    Length,
    Output,
    deliver,
    filter_files,
    filter_ids,
    with_filters,
    with_output,
)
from neuralcf.cli.options import Device, IncludeSeen, ModelFile, Threads
from neuralcf.cli.tables import Piece
from neuralcf.errors import SettingError

if TYPE_CHECKING:
    from neuralcf.data.training_data import TrainingData

_ROWS_LIKE_A_REASON = 2000  # Explaining a list takes as long as making this many rows.


@with_filters
@with_output
def recommend(
    model_file: ModelFile,
    user: Annotated[
        list[str] | None, typer.Option(help="A user's id, or several: a,b. Repeatable.")
    ] = None,
    history: Annotated[
        list[str] | None,
        typer.Option(metavar="IDS", help="Someone new's items, oldest first: a,b,c. Repeatable."),
    ] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Every user of the model.")] = False,
    k: Length = 10,
    include_seen: IncludeSeen = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the history's 3 items that counted most.")
    ] = False,
    context: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=VALUE", help="The occasion, as device=phone. Repeatable."),
    ] = None,
    on_unknown: Annotated[
        str, typer.Option(metavar="error|popular", help="What a user who was not in training gets.")
    ] = "error",
    device: Device = "cpu",
    threads: Threads = None,
    *,
    output: Output,
    filters: dict[str, Any],
) -> None:
    """List the best items for some users, for all, or for someone new."""
    from neuralcf.engines.devices import device_named
    from neuralcf.models.registry import load

    if bool(user) + bool(history) + everyone != 1:
        raise SettingError(
            "say whom to recommend to: give either --user ID, --history IDS or --all"
        )
    output.check([model_file, *filter_files(filters)])
    model = load(model_file)
    ask = model.ask(k, not include_seen, threads=threads, **filter_ids(filters, model.known_))
    if not all("=" in text for text in context or ()):
        raise SettingError("--context takes a column and a value, as device=phone")
    occasion = dict(text.split("=", 1) for text in context) if context else None
    how = ask._replace(device=device_named(device)), 3 * explain, occasion

    def lists_for(ids: Any) -> Piece:
        if not history:
            lists = model.lists_for_users(ids, *how, on_unknown)
        elif (lists := model.lists_for_guests(ids[0], *how)[0])["popular"].any():
            note("Note: the history has no known item, so these are the most popular items.")
        if explain and not (output.destination or output.as_json):
            lists["because"][:] = [_spelled(model.known_, items) for items in lists["because"]]
        return lists

    ids: Any = model.known_.user_ids.split_lists(user) if user else model.user_ids_
    ids = [model.known_.item_ids.split_lists(history)] if history else ids
    weight = 1 if user else k + _ROWS_LIKE_A_REASON * explain
    deliver(lists_for, ids, "user", weight, output, model.known_.reading.access)


def _spelled(known: "TrainingData", items: list[Any]) -> str:
    names = items if known.item_names is None else known.item_names[known.item_ids.encode(items)]
    return "; ".join(str(name or item) for name, item in zip(names, items, strict=True))
