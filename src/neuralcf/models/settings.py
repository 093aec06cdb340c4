"""How a model declares its settings. Its docstring, its options and its tuning follow from them."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

from neuralcf.checks import Check, one_of, optional, yes_or_no
from neuralcf.training.search import Dimension


@dataclass(frozen=True)
class Setting:
    """Describes a field of a model, as in `days: Annotated[float, Setting("How far back.")] = 7`.

    A `Literal` or a `bool` is checked by its type, and `| None` allows None.

    Args:
        help: What the setting means, for `help()` and the command.
        check: Takes the name and a value, and returns the value or raises `SettingError`.
        search: Takes the value of `tune`'s first trial, and returns the values to search.
        to_json: Returns a value as a model file stores it, if JSON cannot hold it as it is.
    """

    help: str = ""
    check: Check[Any] | None = None
    search: Callable[[Any], Dimension] | None = None
    to_json: Callable[[Any], Any] | None = None


class Field(NamedTuple):
    """One setting of one model, with all that follows from its type."""

    default: Any
    help: str
    check: Check[Any]
    is_switch: bool
    setting: Setting


@cache
def fields_of(kind: type) -> dict[str, Field]:
    """Return the settings of a model's class, by name."""
    hints = get_type_hints(kind, include_extras=True)
    return {one.name: _field(hints[one.name], one) for one in dataclasses.fields(kind)}


def _field(hint: Any, declared: dataclasses.Field[Any]) -> Field:
    is_optional = NoneType in get_args(hint)
    if is_optional:
        hint = next(one for one in get_args(hint) if one is not NoneType)
    setting = Setting()
    if get_origin(hint) is Annotated:
        hint, *notes = get_args(hint)
        setting = next((one for one in notes if isinstance(one, Setting)), setting)
    help = setting.help
    check: Check[Any] = setting.check or (yes_or_no if hint is bool else _unchecked)
    if get_origin(hint) is Literal:
        help = f"{help.removesuffix('.')}: {', '.join(get_args(hint))}."
        check = one_of(get_args(hint))
    factory = declared.default_factory
    default = declared.default if factory is dataclasses.MISSING else factory()
    return Field(default, help, optional(check) if is_optional else check, hint is bool, setting)


def _unchecked(name: str, value: Any) -> Any:
    return value
