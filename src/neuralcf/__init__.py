"""Neural Collaborative Filtering: from a log of who touched what to recommendations."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from neuralcf.public import *  # noqa: F403
else:
    # The names load on first use, so that the command's `--help` does not wait for Numba.

    def __getattr__(name: str) -> object:
        is_submodule = name.isidentifier() and find_spec(f"{__name__}.{name}")
        if name == "__all__" or not (name.startswith("_") or is_submodule):
            public = import_module("neuralcf.public")
            if name in ("__all__", *public.__all__):
                return getattr(public, name)
        raise AttributeError(f"module 'neuralcf' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__"]


__version__ = "0.4.0"
