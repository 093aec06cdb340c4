"""How a model declares its settings. Its docstring, its options and its tuning follow from them."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from inspect import Parameter
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from neuralcf.checks import Check, one_of, optional, refuse, yes_or_no
from neuralcf.training.search import Dimension


@dataclass(frozen=True)
class Setting:
    """Describes a field of a model, as in `days: Annotated[float, Setting("How far back.")] = 7`.

    A `Literal` or a `bool` is checked by its type, and `| None` allows None.

    Args:
        help: What the setting means, for `help()` and the command.
        check: Takes the name and a value, and returns the value or raises `SettingError`.
        search: Takes the value of `tune`'s first trial, and returns a list of values to search.
        to_json: Returns a value as a model file stores it, if JSON cannot hold it as it is.
    """

    help: str = ""
    check: Check[Any] | None = None
    search: Callable[[Any], Dimension] | None = None
    to_json: Callable[[Any], Any] | None = None


class Field(NamedTuple):
    """One setting of one model, with all that follows from its type."""

    default: Any
    """`Parameter.empty` if the setting is required."""
    help: str
    check: Check[Any]
    is_switch: bool
    setting: Setting


def stored_name(kind: type) -> str:
    """Return what a model file calls a model's class. A user's own can share a name with ours."""
    return kind.__name__ if kind.__module__.startswith("neuralcf.") else f"user.{kind.__name__}"


@cache
def fields_of(kind: type) -> dict[str, Field]:
    """Return the settings of a model's class, by name."""
    hints = get_type_hints(kind, include_extras=True)
    return {one.name: _field(hints[one.name], one) for one in dataclasses.fields(kind)}


def _field(hint: Any, declared: dataclasses.Field[Any]) -> Field:
    hint, setting, is_optional = _unwrapped(hint)
    help = setting.help
    check: Check[Any] = yes_or_no if hint is bool else _unchecked
    if get_origin(hint) is Literal:
        help = f"{help.removesuffix('.')}: {', '.join(map(str, get_args(hint)))}.".lstrip(": ")
        check = _literal(get_args(hint))
    elif tuple in (hint, get_origin(hint)):
        check = _as_tuple
    check = setting.check or check
    default = declared.default
    if declared.default_factory is not dataclasses.MISSING:
        default = declared.default_factory()
    elif default is dataclasses.MISSING:
        default = Parameter.empty
    return Field(default, help, optional(check) if is_optional else check, hint is bool, setting)


def _unwrapped(hint: Any) -> tuple[Any, Setting, bool]:
    """Return a field's type without `Annotated` and `| None`, its `Setting`, and if it had None."""
    if get_origin(hint) is Annotated:
        inner, *notes = get_args(hint)
        hint, setting, is_optional = _unwrapped(inner)
        return hint, next((one for one in notes if isinstance(one, Setting)), setting), is_optional
    if get_origin(hint) in (Union, UnionType) and NoneType in get_args(hint):
        others = [one for one in get_args(hint) if one is not NoneType]
        hint, setting, _ = _unwrapped(others[0] if len(others) == 1 else Any)
        return hint, setting, True
    return hint, Setting(), False


def _literal(choices: tuple[Any, ...]) -> Check[Any]:
    """Return a check for one of some values. Lower-case words may be given in any letter case."""
    if all(isinstance(one, str) and one.islower() for one in choices):
        return one_of(choices)

    def check(name: str, value: Any) -> Any:
        if value not in choices:
            refuse(name, value, f"one of {', '.join(map(repr, choices))}")
        return value

    return check


def _as_tuple(name: str, value: Any) -> Any:
    """Return a list as a tuple, since a model file stores the one as the other."""
    return tuple(value) if isinstance(value, list) else value


def _unchecked(name: str, value: Any) -> Any:
    return value
