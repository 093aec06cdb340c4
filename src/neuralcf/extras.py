"""Importing a package that only some features need."""

from importlib import import_module
from typing import Any

from neuralcf.errors import NeuralCFError


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise NeuralCFError(
            f"this needs {package}, from neuralcf's {extra!r} extra: pip install {package}"
        ) from None
