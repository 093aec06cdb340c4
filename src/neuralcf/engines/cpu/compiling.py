"""How functions of this engine are compiled, cached on disk and announced."""

import functools
import hashlib
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache

from neuralcf.engines.cpu.threads import once

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Kernels never allocate, so they need no reference counts, which threads would fight over.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_ROOT = Path(__file__).parents[3]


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

    @once
    def dispatcher() -> Any:
        # Numba notices a change to a kernel's own file, but not to the files that it calls into.
        function.__qualname__ += f"_{_digest(function.__module__)}"
        jitted = numba.njit(**_OPTIONS)(function)
        with suppress(RuntimeError):  # No folder is writable: compile in every process.
            jitted._cache = _QuickCache(function)
        return jitted

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if (jitted := dispatcher()).overloads:
            return jitted(*arguments)
        with event.install_listener("numba:compile", _Announcer()):
            return jitted(*arguments)

    call.dispatcher = dispatcher  # type: ignore[attr-defined]
    return cast(Callable[Arguments, Result], call)


@functools.cache
def _digest(module: str) -> str:
    """Of a module's source, and of all the package's modules that it imports."""
    source = (_ROOT / f"{module.replace('.', '/')}.py").read_bytes()
    imports = re.findall(rb"^from (neuralcf[.\w]+) import", source, re.MULTILINE)
    others = "".join(_digest(name.decode()) for name in imports)
    return hashlib.sha256(source + others.encode()).hexdigest()[:10]


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Numba sets up its whole compiler, and imports SciPy, even to load. Kernels need neither."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, _: object) -> None:
        _announce()

    def on_end(self, _: object) -> None:
        pass


@functools.cache
def _announce() -> None:
    message = "Compiling for this processor: once for each kind of job, which is then cached."
    logging.getLogger("neuralcf").warning(message)
