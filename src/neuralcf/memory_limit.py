"""Refusing work that cannot fit in memory before it begins."""

import os
from contextlib import suppress
from functools import cache

from neuralcf.cgroups import memory_limit
from neuralcf.errors import SettingError


@cache
def total_memory() -> float:
    """Return the bytes that this machine, container or job has; infinity if it does not say."""
    limits = [memory_limit()]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    return min(limits)


def require_memory(needed: float, work: str, remedy: str) -> None:
    """Refuse work that needs more bytes than there are, and name the remedy."""
    if needed > (available := total_memory()):
        raise SettingError(
            f"{work} needs about {needed / 1e9:,.1f} GB of memory, "
            f"and there are {available / 1e9:,.1f} GB: {remedy}"
        )
