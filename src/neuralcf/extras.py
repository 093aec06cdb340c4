"""Importing a package that only some features need."""

import re
import shlex
from importlib import import_module
from typing import Any

from neuralcf.errors import NeuralCFError


def import_extra(module: str, extra: str) -> Any:
    """Import a module, or raise an error with the command that installs its extra."""
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        command = shlex.join(["pip", "install", *(_packages_of(extra) or [package])])
        raise NeuralCFError(
            f"this needs {package}, from neuralcf's {extra!r} extra: {command}"
        ) from None


def _packages_of(extra: str) -> list[str]:
    """Return all the packages of an extra, so that one command installs them."""
    from importlib.metadata import distributions

    lines = (line for one in distributions(name="neuralcf") for line in one.requires or ())
    own = (line for line in lines if re.search(f"extra == .{extra}.$", line))
    return list(dict.fromkeys(re.split("[<>=; ]", line)[0] for line in own))
