"""What the commands that make ranked lists share: their filters, and their way out in pieces."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Any

import typer

from neuralcf.access import Access
from neuralcf.cli.console import note, show_json
from neuralcf.cli.options import AsJson, Quiet, with_options
from neuralcf.cli.tables import Piece, print_table, write_table
from neuralcf.errors import SettingError
from neuralcf.locations import label_of
from neuralcf.text import counted

_ROWS_A_PIECE = 200_000

Length = Annotated[int, typer.Option("-k", min=1, help="The length of each list.")]
_DESTINATIONS = "A .csv, .tsv, .parquet or .jsonl file; - for CSV; or a database, with --table."


@dataclass
class Output:
    """Where a command's table goes, and what it says of that."""

    destination: Annotated[str | None, typer.Option("--output", "-o", help=_DESTINATIONS)] = None
    table: Annotated[
        str | None, typer.Option("--table", metavar="NAME", help="The table whose rows to replace.")
    ] = None
    quiet: Quiet = False
    as_json: AsJson = False

    def __post_init__(self) -> None:
        if self.table is not None and self.destination is None:
            raise SettingError("--table needs -o, with a database's URL or file")
        if self.destination == "-" and self.as_json:
            self.destination = None

    def check(self, inputs: list[str]) -> None:
        """Fail now, rather than after the work, if the table cannot be written."""
        if self.destination is not None:
            from neuralcf.io.writer import check_destination

            check_destination(self.destination, self.table, inputs)


with_output = with_options("output", Output)


def _option(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, rich_help_panel="Filters")


def _filters(
    allow: Annotated[
        list[str] | None, _option("--allow", "IDS", "List only these: a,b. Repeatable.")
    ] = None,
    deny: Annotated[
        list[str] | None, _option("--deny", "IDS", "Never list these. Repeatable.")
    ] = None,
    allow_file: Annotated[
        str | None, _option("--allow-file", "FILE", "Items to allow: one a line, or a table.")
    ] = None,
    deny_file: Annotated[str | None, _option("--deny-file", "FILE", "Items to deny.")] = None,
) -> dict[str, tuple[list[str] | None, str | None]]:
    return {"allow": (allow, allow_file), "deny": (deny, deny_file)}


with_filters = with_options("filters", _filters)


def filter_files(filters: dict[str, Any]) -> list[str]:
    return [path for _, path in filters.values() if path]


def filter_ids(filters: dict[str, Any], known: Any) -> dict[str, Any]:
    """The keywords for `recommend`. A file in which no item is known is probably misread."""
    from neuralcf.inference.answers import named

    lists = {}
    for name, (ids, path) in filters.items():
        ids = known.item_ids.split_lists(ids or [])
        if unknown := [one for one in ids if known.item_ids.encode(one)[0] < 0]:
            note(f"Note: --{name} names {named(unknown)}, which the model does not know")
        if path:
            from neuralcf.io.id_lists import read_item_ids

            if not (listed := read_item_ids(path)):
                note(f"Note: {path} lists no items")
            elif (known.item_ids.encode(listed) < 0).all():
                note(f"Note: the model knows none of the items in {path}, such as {listed[0]!r}")
            ids = [*ids, *listed]
        lists[name] = ids if ids or path else None
    return lists


def deliver(
    lists_for: Callable[[Any], Piece],
    ids: Any,
    noun: str,
    weight: int,
    output: Output,
    access: Access,
) -> None:
    """Make the lists a piece at a time, so that memory is bounded. `weight` is rows for each id."""
    from neuralcf.engines.cpu.threads import spans
    from neuralcf.engines.process_group import ProcessGroup, process_group, torchrun_place
    from neuralcf.training.run import Run, console_for

    def pieces(group: ProcessGroup) -> Iterator[Piece]:
        """Under torchrun the processes take turns at the pieces, and the first gets them all."""
        jobs = list(spans(len(ids), min(_ROWS_A_PIECE // weight, -(-len(ids) // group.size))))
        console = console_for(bool(output.destination) and not output.quiet and not group.rank)
        with Run(1, console).bar("Ranking") as advance:
            for turn in spans(len(jobs), group.size):
                own = [lists_for(ids[span]) for span in jobs[turn][group.rank : group.rank + 1]]
                yield from chain.from_iterable(group.gather(0, own))
                advance(len(jobs[turn]) / len(jobs))

    with process_group(torchrun_place()[1] > 1, None) as group:
        if group.rank:
            deque(pieces(group))
        elif output.destination is None:
            print_table(pieces(group), output.as_json)
        else:
            rows = write_table(output.destination, pieces(group), access, output.table)
            label = label_of(output.destination)
            if output.as_json:
                show_json({"path": label, "rows": rows, f"{noun}s": len(ids)})
            elif not output.quiet and label != "-":
                note(f"Wrote {counted(rows, 'row')} for {counted(len(ids), noun)} to {label}")
