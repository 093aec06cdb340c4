"""How functions of this engine are compiled, cached on disk and announced."""

import functools
import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
from numba.core import event

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Kernels never allocate, so they need no reference counts, which threads would fight over.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def compiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile a function that only other compiled functions call."""
    jit = numba.njit(**_OPTIONS, no_cpython_wrapper=True)
    return cast(Callable[Arguments, Result], jit(function))


def inlined(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Like `compiled`, for a function so small that a call would cost more than its work."""
    jit = numba.njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)
    return cast(Callable[Arguments, Result], jit(function))


def kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile a function that Python calls. It runs without the interpreter's lock."""

    @functools.cache
    def dispatcher() -> Any:
        # Numba notices a change to a kernel's own file, but not to the files that it calls into.
        function.__qualname__ += f"_{_engine_digest()}"
        jitted = numba.njit(**_OPTIONS)(function)
        with suppress(RuntimeError):  # No folder is writable: compile in every process.
            jitted.enable_caching()
        return jitted

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if dispatcher().overloads:
            return dispatcher()(*arguments)
        with event.install_listener("numba:compile", _Announcer()):
            return dispatcher()(*arguments)

    call.dispatcher = dispatcher  # type: ignore[attr-defined]
    return cast(Callable[Arguments, Result], call)


@functools.cache
def _engine_digest() -> str:
    here = Path(__file__).parent
    sources = sorted([*here.glob("*.py"), *here.parent.glob("*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:10]


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, _: object) -> None:
        _announce()

    def on_end(self, _: object) -> None:
        pass


@functools.cache
def _announce() -> None:
    message = "Compiling for this processor. This happens once: later runs use the cache."
    logging.getLogger("neuralcf").warning(message)
