"""The disk cache of compiled kernels. No other module uses Numba's private cache interface.

Numba's own cache numbers its files and lists them in an index. Two processes that write at once,
for other processors or argument types, can take the same number and then run each other's code.
Here a file's name is a hash of all that its code depends on, and a checksum guards its contents.
"""

import hashlib
import logging
import os
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import AppDirs

from neuralcf import __version__

_VERSIONS = __version__, numba.__version__, llvmlite.__version__, sys.implementation.cache_tag
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def enable_cache(dispatcher: Any, source_digest: str) -> None:
    """Make a Numba dispatcher keep its code on disk, for as long as `source_digest` is the same."""
    dispatcher._cache = KernelCache(dispatcher.py_func, source_digest)


class KernelCache(NullCache):  # type: ignore[misc]
    """One function's compiled code, in a file for each processor and set of argument types.

    A file that is unreadable or damaged counts as missing, and one that cannot be written costs
    only a compilation in the next process.
    """

    def __init__(self, function: Callable[..., Any], source_digest: str) -> None:
        self.function = function
        self.source_digest = source_digest

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the cached code for these argument types, or None."""
        # Numba's cache calls `target_context.refresh()` here, which sets up the whole compiler and
        # imports SciPy. Kernels need neither, and the command starts sooner without them.
        name = self._file_name(sig, target_context.codegen())
        for folder in self._folders():
            if contents := _read_checked(folder / name):
                argument_types, reduced = pickle.loads(contents)
                # The name has only the types' text, which two types may share.
                if argument_types == tuple(sig):
                    return CompileResult._rebuild(target_context, *reduced)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        """Store a result of compilation in the first folder that takes it."""
        if cres.library.has_dynamic_globals:  # The code holds addresses of this process.
            return
        name = self._file_name(sig, cres.codegen)
        contents = dumps((tuple(sig), cres._reduce()))
        reason = None
        for folder in self._folders():
            try:
                _write_checked(folder / name, contents)
            except OSError as error:
                reason = error.strerror
            else:
                return
        _warn_once(reason)

    def _file_name(self, signature: Any, codegen: Any) -> str:
        function = self.function
        identity = function.__module__, function.__qualname__, function.__code__.co_firstlineno
        processor = codegen.magic_tuple()  # The system, and the processor's name and features.
        key = repr((_VERSIONS, self.source_digest, identity, processor, signature))
        return f"{function.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.kernel"

    def _folders(self) -> Iterator[Path]:
        """Yield the cache's folders in order of preference, up to the first that is writable."""
        folders = [
            Path(self.function.__code__.co_filename).parent / "__pycache__",
            Path(AppDirs("numba", appauthor=False).user_cache_dir, "neuralcf"),
        ]
        if not folders[-1].is_absolute():  # The user has no home folder.
            folders.pop()
        if numba.config.CACHE_DIR:
            folders.insert(0, Path(numba.config.CACHE_DIR, "neuralcf"))
        for folder in folders:
            yield folder
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                if os.access(folder, os.W_OK):
                    return


def _read_checked(path: Path) -> bytes | None:
    """Return what `_write_checked` wrote to this path, or None if that is not there intact."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    contents = stored[_CHECKSUM_BYTES:]
    return contents if stored[:_CHECKSUM_BYTES] == _checksum(path, contents) else None


def _write_checked(path: Path, contents: bytes) -> None:
    """Write a checksum and the contents, so that other processes see all of the file or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex[:12]}.tmp")
    try:
        draft.write_bytes(_checksum(path, contents) + contents)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _checksum(path: Path, contents: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + contents).digest()


@cache
def _warn_once(reason: str | None) -> None:
    logging.getLogger("neuralcf").warning(
        f"Compiled code could not be cached ({reason}), so the next run will compile it again. "
        "NUMBA_CACHE_DIR chooses another folder."
    )
