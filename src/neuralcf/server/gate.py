"""What every request passes first: the checks of host, token and size, and the clock."""

import hmac
import json
import re
import time
from collections.abc import Collection, Sequence
from typing import Any

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from neuralcf.server.metrics import Metrics
from neuralcf.server.schema import MOST_BYTES

_OPEN = frozenset({"/", "/explore.js", "/explore.css", "/health"})
_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]
_PORT = re.compile(rb":[0-9]*$")


async def send_json(send: Send, status: int, value: Any) -> None:
    body = json.dumps(value).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    headers += [(b"www-authenticate", b"Bearer")] * (status == 401)
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


class Gate:
    def __init__(
        self,
        app: ASGIApp,
        token: str | None,
        hosts: Sequence[str] | None,
        routes: Collection[str],
        metrics: Metrics,
    ) -> None:
        self.app, self.token, self.routes, self.metrics = app, token, routes, metrics
        self.hosts = None if hosts is None else {host.lower().encode() for host in hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, message["headers"] = message["status"], [*message["headers"], *_HEADERS]
            await send(message)

        try:
            if refusal := self._refusal(scope["path"], dict(scope["headers"])):
                await send_json(noting, refusal[0], {"detail": refusal[1]})
            else:
                await self.app(scope, _limited(receive), noting)
        finally:
            route = scope["path"] if scope["path"] in self.routes else "other"
            self.metrics.timer(route, status).observe(time.perf_counter() - started)

    def _refusal(self, path: str, headers: dict[bytes, bytes]) -> tuple[int, str] | None:
        # A web page can point a name of its own at loopback, but cannot change the Host header.
        host = _PORT.sub(b"", headers.get(b"host", b"").lower())
        if self.hosts is not None and host not in self.hosts:
            return 400, "the Host header is not a name of this server: see --allow-host"
        if self.token and path not in _OPEN:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if not hmac.compare_digest(given, self.token.encode()) or scheme.lower() != b"bearer":
                return 401, "the header Authorization: Bearer TOKEN is missing or wrong"
        return None


def _limited(receive: Receive) -> Receive:
    """The bytes are counted as they come, since a body need not declare its length."""
    size = 0

    async def counting() -> Message:
        nonlocal size
        message = await receive()
        if (size := size + len(message.get("body", b""))) > MOST_BYTES:
            raise HTTPException(413, f"the body is over {MOST_BYTES:,} bytes")
        return message

    return counting
