"""Keeping the newest sound model of a path in service."""

import logging
import threading
import weakref
from pathlib import Path

from neuralcf.files import FilePath
from neuralcf.locations import is_remote, label_of
from neuralcf.models.loading import load
from neuralcf.persistence.archive import checksum_at
from neuralcf.server.metrics import Metrics
from neuralcf.server.service import Service
from neuralcf.text import printable

_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_BETWEEN_REMOTE_LOOKS = 5.0  # An object store charges for each request.
_LOG = logging.getLogger("neuralcf")


class Watcher:
    """Watches the file from the moment that it is made, as a mounted app is told of no start-up.

    A request reads `service` once, so it is answered by one model from start to end.
    """

    def __init__(self, path: FilePath, metrics: Metrics) -> None:
        # The program may change its folder.
        self.path = str(path) if is_remote(path) else Path(path).expanduser().absolute()
        self.metrics = metrics
        self.stamp = self._stamp()
        self.version = 1
        self.is_stale = False
        self.service = self._load()
        metrics.note_load(True)
        self._start_thread()

    def keep_watching(self) -> None:
        """Watch again after `stop`, or in a forked process, which inherits no threads."""
        if self._stopped.is_set() or not self._thread.is_alive():
            self._start_thread()

    def stop(self) -> None:
        self._stopped.set()

    def _start_thread(self) -> None:
        self._stopped = threading.Event()
        seconds = _SECONDS_BETWEEN_REMOTE_LOOKS if is_remote(self.path) else _SECONDS_BETWEEN_LOOKS
        arguments = weakref.ref(self), self._stopped, seconds
        self._thread = threading.Thread(None, _watch, "neuralcf-watcher", arguments, daemon=True)
        self._thread.start()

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
            _LOG.warning("Now serving the new %s", printable(label_of(self.path)))
        self.metrics.note_load(not self.is_stale)

    def _load(self) -> Service:
        return Service(load(self.path))

    def _stamp(self) -> object:
        if isinstance(self.path, str):
            return checksum_at(self.path)
        try:
            facts = self.path.stat()
        except OSError:
            return None
        return facts.st_ino, facts.st_size, facts.st_mtime_ns


def _watch(reference: weakref.ref[Watcher], stopped: threading.Event, seconds: float) -> None:
    """Holds the watcher weakly, so that the thread does not keep a discarded model in memory."""
    while not stopped.wait(seconds) and (watcher := reference()):
        watcher.look()
        del watcher
