"""Running an application under Uvicorn until a signal stops it."""

import gc
import math
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext, suppress

import uvicorn
from starlette.types import ASGIApp
from threadpoolctl import threadpool_limits

from neuralcf.server import limits
from neuralcf.server.connection import TimedConnection

_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.2
_MAX_UNSENT_IN_KERNEL = 1 << 17
_SWITCH_SECONDS = 0.0002


def run(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until SIGINT or SIGTERM, stop within seconds, and then pass the signal on."""
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        app,
        http=TimedConnection,
        ws="none",  # An upgraded connection would escape the timeouts.
        timeout_graceful_shutdown=math.ceil(limits.STOP_SECONDS) + 2,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )
    _limit_kernel_buffer(listener)
    server = uvicorn.Server(config)
    # On a thread of its own, since the caller's may already run an event loop, as in a notebook.
    # Only the main thread can take signals, so they are caught here.
    with (
        _tuned_process(),
        server.capture_signals(),
        ThreadPoolExecutor(1, "neuralcf-server") as thread,
    ):
        serving = thread.submit(server.run, [listener])
        try:
            # A signal does not end a wait on Windows, nor if another thread received it.
            while not serving.done():
                wait([serving], _SECONDS_BETWEEN_SIGNAL_CHECKS)
        finally:
            server.should_exit = True
        serving.result()


@contextmanager
def _tuned_process() -> Iterator[None]:
    """Apply process-wide settings that keep latency low under load, until serving ends."""
    switch_seconds = sys.getswitchinterval()
    # The loop waits this long for the lock after a socket call, and a worker after a kernel.
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # Each full collection would walk the compiler's objects, for 50 ms.
    # Workers that each spread BLAS over every core take many times as long. A program that serves
    # in the background has other work, so its number stays as it is.
    is_main_job = threading.current_thread() is threading.main_thread()
    try:
        with threadpool_limits(1, "blas") if is_main_job else nullcontext():
            yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(switch_seconds)


def _limit_kernel_buffer(listener: socket.socket) -> None:
    """Cap the kernel's send buffer, whose megabytes would make a slow reader look stalled."""
    if option := getattr(socket, "TCP_NOTSENT_LOWAT", None):
        with suppress(OSError):
            listener.setsockopt(socket.IPPROTO_TCP, option, _MAX_UNSENT_IN_KERNEL)
