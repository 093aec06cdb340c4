"""Checks of what callers pass. Each takes a name and a value, and returns the value made plain."""

import math
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral, Real
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from neuralcf.errors import SettingError

Value = TypeVar("Value")
Check: TypeAlias = Callable[[str, Any], Value]


def refuse(name: str, value: object, wanted: str) -> NoReturn:
    """Raise the error that says what a setting must be."""
    raise SettingError(f"{name} must be {wanted}, not {value!r}")


def whole(least: int, most: int = 2**63 - 1) -> Check[int]:
    """Return a check for a whole number in a range."""

    def check(name: str, value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            refuse(name, value, f"a whole number of {least} or more")
        if int(value) > most:
            refuse(name, value, f"at most {most:,}")
        return int(value)

    return check


def real(wanted: str, fits: Callable[[float], bool]) -> Check[float]:
    """Return a check for a finite number that `fits`, which `wanted` puts in words."""

    def check(name: str, value: Any) -> float:
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if not (is_number and math.isfinite(value) and fits(value)):
            refuse(name, value, f"a number {wanted}")
        return float(value)

    return check


positive = real("above 0", lambda value: value > 0)
not_negative = real("of 0 or more", lambda value: value >= 0)
fraction = real("from 0 to 1", lambda value: 0 <= value <= 1)


def yes_or_no(name: str, value: Any) -> bool:
    """Check for True or False."""
    if not isinstance(value, bool | np.bool_):
        refuse(name, value, "True or False")
    return bool(value)


def one_of(choices: Sequence[str]) -> Check[str]:
    """Return a check for one of some lower-case words, in any letter case."""

    def check(name: str, value: Any) -> str:
        if not isinstance(value, str) or value.lower() not in choices:
            refuse(name, value, f"one of {', '.join(choices)}")
        return value if value.islower() else value.lower()

    return check


def optional(check: Check[Value]) -> Check[Value | None]:
    """Return a check that also allows None."""
    return lambda name, value: None if value is None else check(name, value)


def several(check: Check[Value], most: int = 64) -> Check[tuple[Value, ...]]:
    """Return a check for a list of values. A single value counts as a list of one."""

    def check_all(name: str, values: Any) -> tuple[Value, ...]:
        many = isinstance(values, Iterable) and not isinstance(values, str)
        checked = tuple(check(f"each of {name}", one) for one in (values if many else [values]))
        if not 0 < len(checked) <= most:
            refuse(name, values, f"a list of 1 to {most} values")
        # scikit-learn's `clone` expects to get back the very object that it passed.
        same = isinstance(values, tuple) and repr(values) == repr(checked)
        return values if same else checked

    return check_all


def one_or_several(check: Check[Value]) -> Check[Value | tuple[Value, ...]]:
    """Return a check for one value, or for a list of them."""
    return lambda name, value: (several(check) if np.ndim(value) else check)(name, value)
