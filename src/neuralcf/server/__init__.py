"""Serving a model over HTTP. The libraries of the `serve` extra load on first use."""

import ipaddress
import socket
from collections.abc import Sequence
from typing import Any

from neuralcf.arguments import documented
from neuralcf.checks import whole
from neuralcf.errors import SettingError
from neuralcf.extras import import_extra
from neuralcf.files import FilePath
from neuralcf.locations import label_of

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
_MIN_TOKEN_LENGTH = 16


@documented(
    path="The model file: a path, or the URL of an object in a store.",
    hosts="The names that a request's Host header may have. None accepts any, and needs a `token`.",
)
def create_app(
    path: FilePath,
    *,
    token: str | None = None,
    hosts: Sequence[str] | None = _LOOPBACK_NAMES,
    threads: int | None = None,
) -> Any:
    """Return an ASGI application that serves a model file, and each file that replaces it.

    It may be mounted in another application.
    """
    for package in "fastapi", "prometheus_client":
        import_extra(package, "serve")
    from neuralcf.server.app import build

    if token is None and hosts is None:
        raise SettingError(
            "other machines could read every user's history: set a token (NEURALCF_TOKEN)"
        )
    if token is not None and not (len(token) >= _MIN_TOKEN_LENGTH and _is_one_word(token)):
        raise SettingError(f"a token needs {_MIN_TOKEN_LENGTH} ASCII characters or more, no spaces")
    return build(path, token, hosts, threads)


@documented(
    path="The model file: a path, or the URL of an object in a store.",
    host="The address to listen on. Any but a loopback address needs a `token`.",
    port="The port to listen on, or 0 for any free one.",
    allow_hosts="More names that a request's Host header may have, such as a proxy's.",
)
def serve(
    path: FilePath,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    allow_hosts: Sequence[str] = (),
    threads: int | None = None,
) -> None:
    """Serve a model file over HTTP until interrupted, and reload it when it is replaced."""
    for package in "uvicorn", "httptools", "starlette":
        import_extra(package, "serve")
    from neuralcf.server.running import run
    from neuralcf.training.run import Run, console_for

    name = f"[{host}]" if ":" in host else host
    is_local = _is_loopback(host)
    hosts = [*_LOOPBACK_NAMES, name, *allow_hosts] if is_local or (allow_hosts and token) else None
    app = create_app(path, token=token, hosts=hosts, threads=threads)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, whole(0, 65535)("port", port)), family=family)
    except OSError as error:
        raise SettingError(f"cannot listen on {name}:{port}: {error.strerror}") from error
    with listener:
        Run(1, console_for(True)).say(
            f"Serving {label_of(path)} at http://{name}:{listener.getsockname()[1]}"
        )
        run(app, listener)


def _is_one_word(text: str) -> bool:
    return text.isascii() and text.isprintable() and " " not in text


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
