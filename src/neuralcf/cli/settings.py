"""An option for each model setting, made from the models' own fields."""

from collections.abc import Collection
from inspect import Parameter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neuralcf.cli.options import Command, parse_value, with_options

if TYPE_CHECKING:
    from neuralcf.models.settings import Field

_FLAGS = {"output": ["--output-function"], "random_state": ["--seed", "--random-state"]}


def with_settings(command: Command, left_out: Collection[str], is_invoked: bool) -> Command:
    """Add the options to a command, which gets those that were given as the keyword `settings`.

    A command that is only listed gets none, since loading the models would slow `--help`.
    """
    fields = _all_fields() if is_invoked else {}
    options = [_parameter(name, one) for name, one in fields.items() if name not in left_out]
    return with_options("settings", _given, options)(command)


def _all_fields() -> "dict[str, Field]":
    """Return each setting of any model, as the first model that has it describes it."""
    from neuralcf.models.registry import MODELS
    from neuralcf.models.settings import fields_of

    fields: dict[str, Field] = {}
    for kind in MODELS.values():
        fields |= {name: one for name, one in fields_of(kind).items() if name not in fields}
    return dict(sorted(fields.items()))


def _parameter(name: str, field: "Field") -> Parameter:
    flag = name.replace("_", "-")
    option = typer.Option(
        *_FLAGS.get(name, [f"--{flag}/--no-{flag}" if field.is_switch else f"--{flag}"]),
        help=field.help,
        metavar="" if field.is_switch else "VALUE",
        show_default=False,
        rich_help_panel="Model settings",
    )
    kind = Annotated[bool | None, option] if field.is_switch else Annotated[str | None, option]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind)


def _given(**options: str | bool | None) -> dict[str, Any]:
    return {
        name: parse_value(value) if isinstance(value, str) else value
        for name, value in options.items()
        if value is not None
    }
