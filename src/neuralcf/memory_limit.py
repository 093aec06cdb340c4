"""Refusing work that cannot fit in memory before it begins."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from neuralcf.errors import SettingError


@cache
def total_memory() -> float:
    """The bytes that this machine or container has; infinite where the system does not say."""
    limits = [float("inf")]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


def require_memory(needed: float, work: str, remedy: str) -> None:
    if needed > (available := total_memory()):
        raise SettingError(
            f"{work} needs about {needed / 1e9:,.1f} GB of memory, "
            f"and there are {available / 1e9:,.1f} GB: {remedy}"
        )
