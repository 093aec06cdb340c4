"""Keeping the newest sound model of a path in service."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from neuralcf.files import FilePath
from neuralcf.models.registry import load
from neuralcf.server.metrics import Metrics
from neuralcf.server.service import Service
from neuralcf.text import printable

_SECONDS_BETWEEN_LOOKS = 0.5
_LOG = logging.getLogger("neuralcf")


class Watcher:
    """A request reads `service` once, so it is answered by one model from start to end."""

    def __init__(self, path: FilePath, metrics: Metrics) -> None:
        self.path, self.metrics = Path(path).expanduser(), metrics
        self.stamp, self.version, self.is_stale = self._stamp(), 1, False
        self.service = self._load()
        metrics.note_load(True)

    @contextmanager
    def watching(self) -> Iterator[None]:
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(_SECONDS_BETWEEN_LOOKS):
                self.look()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def look(self) -> None:
        if (stamp := self._stamp()) == self.stamp:
            return
        self.stamp = stamp
        try:
            self.service = self._load()
        except Exception as error:  # Whatever is wrong with the new file, the old model serves on.
            self.is_stale = True
            _LOG.warning("Keeping the old model: %s", printable(str(error)))
        else:
            self.version, self.is_stale = self.version + 1, False
            _LOG.warning("Now serving the new %s", printable(str(self.path)))
        self.metrics.note_load(not self.is_stale)

    def _load(self) -> Service:
        """Never mapped, since whoever deploys a model may copy it over the old one."""
        return Service(load(self.path, memory_map=False))

    def _stamp(self) -> tuple[int, int, int] | None:
        try:
            facts = self.path.stat()
        except OSError:
            return None
        return facts.st_ino, facts.st_size, facts.st_mtime_ns
