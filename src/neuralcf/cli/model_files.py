"""What the commands that write a model share, so that they lose no one's data."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from neuralcf.cli.console import note
from neuralcf.errors import OutputError
from neuralcf.files import FilePath, check_output


def check_model_output(path: Path, inputs: Iterable[FilePath] = ()) -> None:
    """A slip such as `-o orders.csv` must not replace a file of another kind."""
    from neuralcf.archive import is_archive

    check_output(path, inputs)
    file = path.expanduser()
    if file.suffix != ".ncf" and file.exists() and file.stat().st_size and not is_archive(file):
        raise OutputError(f"{path} exists and is no model: choose another path, or delete it")


@contextmanager
def turn_at(path: Path) -> Iterator[None]:
    """Commands that change one model take turns, or the later one would undo the earlier."""
    from filelock import FileLock, Timeout

    file = path.expanduser().resolve()
    lock = FileLock(marker := file.with_name(f".{file.name[-60:]}.lock"))
    try:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            note(f"Waiting for another command that is changing {path}")
            lock.acquire()
    except OSError as error:
        raise OutputError(f"cannot lock {marker}: {error.strerror}") from error
    try:
        yield
    finally:
        with suppress(OSError):  # Whoever waits notices that, and makes a new one.
            marker.unlink()
        lock.release()
