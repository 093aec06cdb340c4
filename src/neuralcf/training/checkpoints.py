"""Saving a fit as it goes, so that a broken run can go on to the same result.

A fit is repeatable, so its runs of epochs come in the same order each time. Each has a numbered
file with its latest state. Whatever has no file is simply worked out again.
"""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from neuralcf import __version__
from neuralcf.arrays import Weights
from neuralcf.data.interactions import Interactions
from neuralcf.engines.process_group import ProcessGroup
from neuralcf.errors import SettingError
from neuralcf.files import FilePath, make_folder
from neuralcf.persistence import archive

_LEAST_SECONDS = 1.0
_WORK_FOR_EACH_SAVE = 20  # So that saving takes at most a twentieth of the time.
_ENDING = ".ncf-checkpoint"


class Checkpoints:
    """The checkpoint files of one fit."""

    def __init__(
        self,
        folder: FilePath,
        resume: bool,
        events: Interactions,
        group: ProcessGroup,
        *job: object,
    ) -> None:
        """Prepare to save or resume. `job` is all that the result depends on, except the rows."""
        self.folder = Path(folder)
        self.resume = resume
        self.owns_folder = resume
        self.group = group
        self.access = events.reading.access
        rows = group.all_gather(events.digest())
        self.job = hashlib.sha256(repr((__version__, rows, job)).encode()).hexdigest()
        self.paths: Iterator[Path] = (self.folder / f"{number}{_ENDING}" for number in count())
        self.due = time.monotonic() + _LEAST_SECONDS

    def read(self, path: Path) -> tuple[dict[str, Any], Weights] | None:
        """Return a checkpoint's document and arrays, or None if there is none to resume from.

        Of several processes only rank 0 reads the folder, which the others may not see.
        """
        is_ours = self.resume and not self.group.rank and path.exists()
        if not (saved := self.group.all_gather(archive.read(path) if is_ours else None)[0]):
            return None
        document, arrays = saved
        if document.get("job") != self.job:
            raise SettingError(
                f"the checkpoint in {self.folder} is of other rows, settings or threads, or of "
                "another release: repeat the first command exactly, or do not resume"
            )
        return document, arrays

    def write_if_due(
        self, path: Path, document: dict[str, Any], arrays: Callable[[], Weights]
    ) -> None:
        """Save a checkpoint, unless the last one is too recent to be worth the time."""
        if (started := time.monotonic()) >= self.due and not self.group.rank:
            if not self.owns_folder:  # Not before there is something to put in their place.
                remove_checkpoints(self.folder)
                self.owns_folder = True
            make_folder(self.folder)
            archive.write(path, document | {"job": self.job}, arrays(), self.access)
            took = time.monotonic() - started
            self.due = started + max(_LEAST_SECONDS, _WORK_FOR_EACH_SAVE * took)


def has_checkpoints(folder: Path) -> bool:
    """Whether a folder holds a checkpoint."""
    return any(folder.glob(f"*{_ENDING}"))


def remove_checkpoints(folder: Path) -> None:
    """Delete the checkpoints in a folder, and then the folder if it is empty."""
    for path in folder.glob(f"*{_ENDING}"):
        path.unlink()
    with suppress(OSError):
        folder.rmdir()
