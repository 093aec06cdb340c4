"""Writing files so that a failure never damages what was there, and leaves nothing behind."""

import hashlib
import logging
import os
import secrets
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import TypeAlias

from neuralcf.access import PRIVATE, PUBLIC, Access
from neuralcf.errors import OutputError
from neuralcf.locations import (
    Location,
    is_remote,
    label_of,
    local_path,
    object_store,
    reason_for,
    scheme_of,
)

FilePath: TypeAlias = Location

_OPEN_FILES = Path("/proc/self/fd")
_ABANDONED_AFTER_SECONDS = 3600


@contextmanager
def replacing(location: Location, access: Access = PUBLIC) -> Iterator[Path]:
    """Yield a draft to write. It takes the place of `location`, whole, if the block ends well.

    The result is no more readable than `access` allows, and keeps the owner of what it replaces.
    """
    with writing_errors(location):
        if is_remote(location):
            from pyarrow.fs import LocalFileSystem, copy_files

            scratch = Path(tempfile.gettempdir(), "neuralcf-upload")
            with _draft(scratch, PRIVATE) as draft:
                yield draft
                with object_store(str(location)) as (store, path):  # An upload appears whole.
                    copy_files(str(draft), path, LocalFileSystem(), store)
            return
        target = _target(location)
        is_new = not target.exists()
        with _draft(target, access if is_new else PRIVATE) as draft:
            if is_new:
                access.apply(draft)
            yield draft
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
            access.apply(draft, target)  # Only now, since the old file's mode may forbid writing.
            _publish(draft, target)


def check_output(location: Location, inputs: Iterable[Location] = ()) -> None:
    """Fail now, rather than after the work, if `location` cannot or must not be written."""
    with writing_errors(location):
        for source in inputs:
            if _is_same(location, source):
                problem = "is also an input"
            elif _is_within(location, source):
                problem = f"would be read as a part of the folder {label_of(source)} next time"
            else:
                continue
            raise OutputError(f"{label_of(location)} {problem}: choose another output path")
        if is_remote(location):
            with object_store(str(location)) as (store, path):
                if store.get_file_info(path.partition("/")[0]).type.name == "NotFound":
                    raise OSError("there is no such bucket")
        else:
            with _draft(_target(location), PUBLIC):
                pass


@contextmanager
def locked(location: Location) -> Iterator[None]:
    """Wait until no other thread or process holds this file's lock, and hold it.

    A thread may take a lock that it holds again. An object store has no locks.
    """
    if is_remote(location):
        yield
        return
    from filelock import FileLock, Timeout

    with writing_errors(location):
        target = _target(location)
        marker = target.with_name(f".{target.name[-60:]}.lock")
        lock = FileLock(marker, is_singleton=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            message = "Waiting for another program that is changing %s"
            logging.getLogger("neuralcf").warning(message, location)
            lock.acquire()
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # Whoever waits notices that, and makes a new one.
                marker.unlink()
        lock.release()


def make_folder(path: Path) -> Path:
    """Make a folder and its parents if they are missing, and return it."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"cannot make the folder {path}: {error.strerror}") from error
    return path


@contextmanager
def writing_errors(location: Location) -> Iterator[None]:
    """Turn the system's failures into one line. A pipe that `head` has closed is no failure."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"cannot write {label_of(location)}: {reason_for(error)}") from error


def _is_same(output: Location, source: Location) -> bool:
    if scheme_of(output) or scheme_of(source):
        return output == source
    paths = local_path(output), Path(source).expanduser()
    return all(path.exists() for path in paths) and paths[0].samefile(paths[1])


def _is_within(output: Location, source: Location) -> bool:
    """Whether reading a folder would meet the output. Names that start with _ or . are skipped."""
    path, folder = (
        PurePath(label_of(one)) if scheme_of(one) else Path(one).expanduser().resolve()
        for one in (output, source)
    )
    if not source or not path.is_relative_to(folder):
        return False
    return not any(name.startswith(("_", ".")) for name in path.relative_to(folder).parts)


def _target(location: Location) -> Path:
    target = local_path(location).resolve()
    if target.exists() and not target.is_file():
        raise OSError("it is a folder or a device, so name a file")
    return target


@contextmanager
def _draft(target: Path, access: Access) -> Iterator[Path]:
    """Yield an empty file in the target's folder.

    Where the system allows it, the file has no name, so that not even a kill can leave it behind.
    """
    descriptor = None
    if hasattr(os, "O_TMPFILE") and _OPEN_FILES.is_dir():
        with suppress(OSError):  # Not every file system has them.
            descriptor = os.open(target.parent, os.O_TMPFILE | os.O_RDWR, access.mode)
    if descriptor is not None:
        try:
            yield _OPEN_FILES / str(descriptor)
        finally:
            os.close(descriptor)
        return
    for earlier in target.parent.glob(_draft_name(target, "*")):
        with suppress(OSError):
            if time.time() - earlier.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                earlier.unlink()
    draft = target.with_name(_draft_name(target, secrets.token_hex(6)))
    draft.touch(access.mode, exist_ok=False)
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _draft_name(target: Path, token: str) -> str:
    return f".{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8]}-{token}.neuralcf-draft"


def _publish(draft: Path, target: Path) -> None:
    if draft.parent != _OPEN_FILES:
        draft.replace(target)
        return
    # A link cannot replace a file, so the draft has a name for a moment. Python follows the link
    # in /proc only if it is given a folder's descriptor.
    named = target.with_name(_draft_name(target, secrets.token_hex(6)))
    folder = os.open(_OPEN_FILES, os.O_RDONLY)
    try:
        os.link(draft.name, named, src_dir_fd=folder)
        named.replace(target)
    finally:
        os.close(folder)
        named.unlink(missing_ok=True)
