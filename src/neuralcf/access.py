"""Who may read a file, so that what is made from it can be kept as private."""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Access:
    """Who may read some data besides its owner: everyone, one group, or nobody."""

    everyone: bool = True
    group: int | None = None

    @classmethod
    def of(cls, file: Path | int) -> "Access":
        """Return the access to a path or an open file. A pipe or a device restricts nothing."""
        facts = os.fstat(file) if isinstance(file, int) else file.stat()
        is_stored = stat.S_ISREG(facts.st_mode) or stat.S_ISDIR(facts.st_mode)
        if not is_stored or facts.st_mode & stat.S_IROTH:
            return cls()
        return cls(everyone=False, group=facts.st_gid if facts.st_mode & stat.S_IRGRP else None)

    def __and__(self, other: "Access") -> "Access":
        """Return the access of those who may read both."""
        if self.everyone or self == other:
            return other
        return self if other.everyone else PRIVATE

    @property
    def mode(self) -> int:
        """The mode to create a file with, which the umask may narrow."""
        if self.everyone:
            return 0o666
        return 0o600 if self.group is None else 0o640

    def apply(self, new: Path, old: Path | None = None) -> None:
        """Give `new` the owner and mode of any file at `old`, less what this access forbids."""
        old = old if old and old.exists() else None
        facts = (old or new).stat()
        mode = stat.S_IMODE(facts.st_mode)
        group = facts.st_gid if old or self.group is None else self.group
        if hasattr(os, "chown"):
            for ids in (-1, group), (facts.st_uid, -1):  # Only root may give a file away.
                with suppress(OSError):
                    os.chown(new, *ids)
        has_its_group = new.stat().st_gid == (group if self.everyone else self.group)
        if not self.everyone:
            mode &= ~stat.S_IRWXO
        if not (has_its_group or mode & stat.S_IROTH):
            mode &= ~stat.S_IRWXG
        with suppress(PermissionError):  # Some file systems, such as FAT, have no modes.
            new.chmod(mode)


PUBLIC, PRIVATE = Access(), Access(everyone=False)
