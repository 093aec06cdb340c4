"""Writing files so that a failure never damages what was there."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from neuralcf.errors import OutputError

FilePath: TypeAlias = str | os.PathLike[str]


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a draft to write. It takes the place of `path`, whole, if the block ends well."""
    with _draft(path) as (draft, target):
        mode = draft.stat().st_mode
        yield draft
        draft.chmod(mode)  # Some writers put a private file of their own in its place.
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        draft.replace(target)


def check_output(path: FilePath, inputs: Iterable[FilePath] = ()) -> None:
    """Fail now, rather than after the work, if `path` cannot or must not be written."""
    for source in inputs:
        if Path(source).exists() and Path(path).exists() and Path(path).samefile(source):
            raise OutputError(f"{path} is also an input: choose another output path")
    with _draft(path):
        pass


def make_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"cannot make the folder {path}: {error.strerror}") from error
    return path


@contextmanager
def _draft(path: FilePath) -> Iterator[tuple[Path, Path]]:
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise OutputError(f"cannot write {path}: it is a folder or a device, so name a file")
    draft = target.with_name(f".{secrets.token_hex(6)}.neuralcf-draft")
    try:
        draft.touch(exist_ok=False)
        try:
            if target.exists():
                shutil.copymode(target, draft)
            yield draft, target
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error
