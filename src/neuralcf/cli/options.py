"""Arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import typer

Command: TypeAlias = Callable[..., None]

Files = Annotated[
    list[str],
    typer.Argument(help="Files, folders, URLs, - for standard input, or a name such as ml-1m."),
]
ModelFile = Annotated[str, typer.Argument(metavar="MODEL", help="A file that train wrote.")]
OtherFile = Annotated[
    str | None, typer.Option("--output", "-o", help="Write here, and leave MODEL as it is.")
]
NoFilters = Annotated[
    bool, typer.Option("--no-filters", help="Read these rows without the training log's filters.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]
Seed = Annotated[int, typer.Option("--seed", help="The seed of everything random.")]
Threads = Annotated[
    int | None, typer.Option("--threads", help="How many cores to use; by default all.")
]
Device = Annotated[str, typer.Option("--device", help="Where to compute: cpu, cuda or cuda:1.")]
Negatives = Annotated[
    str | None,
    typer.Option(
        metavar="N|FILE",
        help="Rank among N sampled items, or those of a .test.negative file, instead of all.",
    ),
]
IncludeSeen = Annotated[
    bool, typer.Option("--include-seen", help="Also rank the items that a user already has.")
]


def with_options(
    keyword: str, combine: Callable[..., Any], options: Sequence[inspect.Parameter] | None = None
) -> Callable[[Command], Command]:
    """Add options to a command, which gets what `combine` makes of them as one keyword.

    The options are `combine`'s parameters, unless they are given. Each must spell out its flag.
    """
    if options is None:
        options = list(inspect.signature(combine).parameters.values())
    # Prefixed, so that none collides with a parameter of the command, such as `user`.
    added = {f"{keyword}_{option.name}": option for option in options}

    def decorate(command: Command) -> Command:
        own = inspect.signature(command).parameters
        parameters = [one for name, one in own.items() if name != keyword]
        parameters += [one.replace(name=name, kind=one.KEYWORD_ONLY) for name, one in added.items()]

        @functools.wraps(command)
        def run(*arguments: Any, **keywords: Any) -> None:
            given = {one.name: keywords.pop(name, one.default) for name, one in added.items()}
            command(*arguments, **keywords, **{keyword: combine(**given)})

        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {one.name: one.annotation for one in parameters}
        return run

    return decorate


def _features(side: str) -> Any:
    help = f"A table of {side} ids and their features."
    return typer.Option(f"--{side}-features", metavar="FILE", help=help)


@dataclass
class Fitting:
    """The options of every command that trains."""

    user_features: Annotated[str | None, _features("user")] = None
    item_features: Annotated[str | None, _features("item")] = None
    device: Device = "cpu"
    threads: Threads = None
    quiet: Quiet = False
    as_json: AsJson = False

    @property
    def tables(self) -> list[str]:
        return [path for path in (self.user_features, self.item_features) if path]

    @property
    def keywords(self) -> dict[str, Any]:
        """As `fit`, `partial_fit`, `tune` and `compare` all take them."""
        names = "user_features", "item_features", "device", "threads"
        return {name: getattr(self, name) for name in names} | {"progress": not self.quiet}


with_fitting = with_options("fitting", Fitting)


def parse_value(text: str) -> Any:
    """Parse a number, `none`, a word, or a list such as `64,32`. It is never evaluated as code."""
    text = text.strip()
    if "," in text or text.startswith(("[", "(")):
        return tuple(parse_value(part) for part in text.strip("[]()").split(",") if part.strip())
    for kind in int, float:
        try:
            return kind(text)
        except ValueError:
            continue
    return None if text.lower() == "none" else text


def parse_negatives(text: str | None) -> int | str | None:
    """Return a count of negatives as a number, and a file of them as its path."""
    return int(text) if text and text.lstrip("-").isdecimal() else text


def input_paths(files: Sequence[str], reading: dict[str, Any], *others: str | None) -> list[str]:
    """Return the paths that a command reads, which its output must not replace or lie in."""
    from neuralcf.io.datasets import is_dataset

    paths = [name for name in files if not is_dataset(name)]
    return [*paths, *filter(None, [reading.get("names"), *others])]
