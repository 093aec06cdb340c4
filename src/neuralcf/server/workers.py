"""Threads for the routes' work, with a bound on what waits for them."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from starlette.exceptions import HTTPException
from starlette.types import Receive

from neuralcf.server import limits

Result = TypeVar("Result")
CLIENT_LEFT = 499
"""The status under which the metrics count a request whose client left, as nginx does."""


def too_busy() -> HTTPException:
    """Return the 503 error for a valid request that the server has no room for now."""
    return HTTPException(
        503,
        "the server is busy with requests like this one: try again shortly",
        {"retry-after": str(limits.RETRY_AFTER_SECONDS)},
    )


def longest_wait(ahead: int) -> float | None:
    """Return the seconds that a request may wait behind so many others, or None for no limit."""
    return None if ahead < limits.NEVER_REFUSED else limits.QUEUE_SECONDS


class Pool:
    """A fixed number of threads, which take jobs in the order of their arrival."""

    def __init__(self, threads: int, max_waiting: int) -> None:
        self._executor = ThreadPoolExecutor(threads, "neuralcf-worker")
        self._max_jobs = threads + max_waiting
        self._jobs = 0

    async def run(self, work: Callable[[], Result], receive: Receive) -> Result:
        """Return what `work` gives, for a request whose body has been read from `receive`.

        Raises a 503 if too many jobs wait, or if this one waits too long for a thread. A job that
        has not begun is dropped when its client leaves.
        """
        if self._jobs >= self._max_jobs:
            raise too_busy()
        job = self._executor.submit(work)
        result = asyncio.wrap_future(job)
        disconnect = asyncio.ensure_future(_disconnect(receive))
        either: list[asyncio.Future[Any]] = [result, disconnect]
        timeout = longest_wait(self._jobs)
        self._jobs += 1
        try:
            done, _ = await asyncio.wait(
                either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED
            )
            if not done:
                if job.cancel():
                    raise too_busy()
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not result.done():
                raise HTTPException(CLIENT_LEFT, "the client left")
            return result.result()
        finally:
            self._jobs -= 1
            result.cancel()
            disconnect.cancel()


class Workers:
    """A thread pool for each cost of request, so that none waits behind far slower ones."""

    def __init__(self, threads: int) -> None:
        # Two, so that one long job does not hold up the rest of its kind.
        half = max(2, threads // 2)
        self.light = Pool(max(2, threads), limits.MAX_LIGHT_WAITING)
        self.medium = Pool(half, limits.MAX_LIGHT_WAITING)
        self.heavy = Pool(half, limits.MAX_HEAVY_WAITING)
        # One batch spreads over all the cores by itself.
        self.batches = Pool(1, limits.MAX_HEAVY_WAITING)


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
