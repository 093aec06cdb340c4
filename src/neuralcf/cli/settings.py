"""An option for each model setting, made from the table of settings."""

from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any

import typer

from neuralcf.checks import yes_or_no
from neuralcf.cli.options import Command, parse_value, with_options
from neuralcf.models.settings import SETTINGS

_FLAGS = {"output": ["--output-function"], "random_state": ["--seed", "--random-state"]}


def _parameter(name: str) -> Parameter:
    flag, is_switch = name.replace("_", "-"), SETTINGS[name].check is yes_or_no
    option = typer.Option(
        *_FLAGS.get(name, [f"--{flag}/--no-{flag}" if is_switch else f"--{flag}"]),
        help=SETTINGS[name].help,
        metavar="" if is_switch else "VALUE",
        show_default=False,
        rich_help_panel="Model settings",
    )
    kind = Annotated[bool | None, option] if is_switch else Annotated[str | None, option]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind)


def _given(**options: str | bool | None) -> dict[str, Any]:
    return {
        name: parse_value(value) if isinstance(value, str) else value
        for name, value in options.items()
        if value is not None
    }


def with_settings(*left_out: str) -> Callable[[Command], Command]:
    options = [_parameter(name) for name in SETTINGS if name not in (*left_out, "interaction")]
    return with_options("settings", _given, options)
