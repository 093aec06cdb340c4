"""Uvicorn's HTTP connection, with the timeouts that it lacks.

Uvicorn times a connection only while it is idle after an answer. It would wait for ever on a
client that is silent from the start, sends part of a request, or does not read.
"""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from neuralcf.server import limits

_CHECKS_PER_TIMEOUT = 10


class TimedConnection(HttpToolsProtocol):
    """Drops a client that keeps the server waiting. The server's own work is never timed.

    A periodic check does this, since a timer for each request would slow the plain ones.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._head_bytes = 0
        self._unsent_bytes = 0
        self._checked_cycle = self.cycle
        self._restart_timeout()
        self._schedule_check()

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_check.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        self._moved_bytes += len(data)
        # The parser keeps an address and headers of any length until they end.
        is_in_head = self.scope is not None and not (self.cycle and self.cycle.scope is self.scope)
        self._head_bytes = self._head_bytes + len(data) if is_in_head else 0
        if self._head_bytes > limits.MAX_BYTES:
            self.transport.abort()

    def shutdown(self) -> None:
        super().shutdown()
        self.loop.call_later(limits.STOP_SECONDS, self._drop)

    def _check(self) -> None:
        """Restart the timeout if there was progress, and drop the connection if it has run out."""
        unsent = self.transport.get_write_buffer_size()
        self._moved_bytes += abs(self._unsent_bytes - unsent)
        self._unsent_bytes = unsent
        has_moved = self._moved_bytes >= limits.MIN_CLIENT_BYTES
        is_served = self.cycle is not self._checked_cycle or self._is_working()
        self._checked_cycle = self.cycle
        if has_moved or (is_served and not unsent):
            self._restart_timeout()
        if self.loop.time() < self._timeout_at:
            self._schedule_check()
        else:
            self._drop()

    def _is_working(self) -> bool:
        """Whether a whole request has come and is not yet answered."""
        if self.pipeline:
            return True
        return bool(self.cycle) and not (self.cycle.more_body or self.cycle.response_complete)

    def _restart_timeout(self) -> None:
        self._moved_bytes = 0
        self._timeout_at = self.loop.time() + limits.CLIENT_SECONDS

    def _schedule_check(self) -> None:
        delay = limits.CLIENT_SECONDS / _CHECKS_PER_TIMEOUT
        self._next_check = self.loop.call_later(delay, self._check)

    def _drop(self) -> None:
        """Abort the connection. Closing it would wait for the client to read what is unsent."""
        if self in self.connections:
            self.transport.abort()
