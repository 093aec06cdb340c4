"""The limits that Linux control groups put on this process, under cgroup v1 or v2.

A container's limits are on the root of what it sees. Slurm and systemd put theirs on the process's
own group or on an ancestor, so every group from there up counts, and the tightest limit wins.
"""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_PROCESS = Path("/proc/self")


class _Mount(NamedTuple):
    root: PurePosixPath
    """The group that is mounted. In a container it is often not the top of the hierarchy."""
    folder: Path


def cpu_limit(process: Path = _PROCESS) -> float:
    """Return how many cores' worth of time the process may use: infinity if there is no quota.

    `process` is the process's folder in /proc.
    """
    limits = [math.inf]
    for group in _groups(process, "cpu"):
        v1_text = f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        words = (_read(group / "cpu.max") or v1_text).split()
        # For no quota, v2 says "max" and v1 says "-1".
        if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
            quota, period = map(int, words)
            limits.append(quota / period)
    return min(limits)


def memory_limit(process: Path = _PROCESS) -> float:
    """Return how many bytes of memory the process may use.

    With no limit that is infinity, or under v1 a number beyond any machine's memory. `process` is
    the process's folder in /proc.
    """
    limits = [math.inf]
    for group in _groups(process, "memory"):
        words = [_read(group / "memory.max"), _read(group / "memory.limit_in_bytes")]
        # Here v1 also tells of ancestors that lie outside the mount.
        words += re.findall(r"hierarchical_memory_limit (\d+)", _read(group / "memory.stat"))
        limits += [int(word) for word in words if word.isdecimal()]
    return min(limits)


def _groups(process: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of the process's group and its ancestors, in v2 and in v1's controller."""
    for line in _read(process / "cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers:
            yield from _folders_of(PurePosixPath(path), list(_mounts(process, "cgroup2")))
        elif controller in controllers.split(","):
            mounts = list(_mounts(process, "cgroup", controller))
            yield from _folders_of(PurePosixPath(path), mounts)


def _folders_of(group: PurePosixPath, mounts: list[_Mount]) -> Iterator[Path]:
    """Yield the folders at which a group and its ancestors are mounted."""
    holding = [mount for mount in mounts if group.is_relative_to(mount.root)]
    if not holding or ".." in group.parts:
        # Some containers name the group as the host does, and mount it under another name.
        yield from (mount.folder for mount in mounts)
        return
    for mount in holding:
        relative = group.relative_to(mount.root)
        yield from (mount.folder / path for path in (relative, *relative.parents))


def _mounts(process: Path, file_system: str, option: str | None = None) -> Iterator[_Mount]:
    """Yield the mounts of a type of file system, or only those that have the given option."""
    for line in _read(process / "mountinfo").splitlines():
        before, _, after = line.partition(" - ")
        mount_fields = before.split(" ")
        system_fields = after.split(" ")
        if system_fields[0] == file_system and option in (None, *system_fields[-1].split(",")):
            root, folder = map(_unescaped, mount_fields[3:5])
            yield _Mount(PurePosixPath(root), Path(folder))


def _unescaped(field: str) -> str:
    """Undo the octal escapes with which mountinfo writes spaces and backslashes."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _read(path: Path) -> str:
    """Return a file's text, which is empty if the file is missing or unreadable."""
    with suppress(OSError):
        return os.fsdecode(path.read_bytes()).strip()
    return ""
