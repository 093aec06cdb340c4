"""The finished trials, and the file that lets a search go on from them.

The file is replaced whole after each trial. Optuna's own journal file is appended to, and becomes
unreadable if a search is resumed after a write that was cut short.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from neuralcf.errors import SettingError
from neuralcf.files import FilePath, check_output, replacing


@dataclass(frozen=True)
class Trial:
    """One finished trial. `validation` is its metric, or None unless it is complete."""

    number: int
    state: str
    """`complete`, `pruned` or `failed`."""
    validation: float | None
    seconds: float
    settings: dict[str, Any]
    """The values of the searched settings. Empty for the first trial, which has the defaults."""
    point: dict[str, float] = field(default_factory=dict)
    """The values as Optuna drew them: unrounded numbers, or the indices of choices."""
    curve: list[float] = field(default_factory=list)
    """The fit's own validation NDCG after each epoch."""
    error: str | None = None


class Journal:
    """The finished trials of a search. With a path, they are saved there as they come."""

    def __init__(self, path: FilePath | None, resume: bool, job: dict[str, Any]) -> None:
        """Start or resume a search. `job` is all that must not change between its trials."""
        self.path = None if path is None else Path(path).expanduser()
        self.job = _as_stored(job)
        self.trials: list[Trial] = []
        self.settled: dict[str, Any] = {}
        """Each setting's value in the first trial, also those that the fit chose for itself."""
        if self.path is None:
            if resume:
                raise SettingError("resume needs the journal to resume from")
            return
        check_output(self.path)
        if self.path.exists():
            if not resume:
                raise SettingError(
                    f"{self.path} holds an earlier search: go on with it (resume=True, --resume), "
                    "or delete it"
                )
            self._read(self.path)

    def has_tried(self, settings: dict[str, Any]) -> bool:
        """Whether an earlier trial had these settings."""
        stored = _as_stored(settings)
        return any(trial.settings == stored for trial in self.trials)

    def add(self, trial: Trial) -> None:
        """Record a finished trial, and save the file."""
        self.trials.append(Trial(**_as_stored(asdict(trial))))
        if self.path:
            trials = list(map(asdict, self.trials))
            with replacing(self.path) as draft:
                document = {"job": self.job, "settled": self.settled, "trials": trials}
                draft.write_text(json.dumps(document), encoding="utf-8")

    def _read(self, path: Path) -> None:
        try:
            document = json.loads(path.read_text(encoding="utf-8"))
            differing = [name for name in self.job if document["job"][name] != self.job[name]]
            self.settled = dict(document["settled"])
            self.trials = [Trial(**trial) for trial in document["trials"]]
        except (OSError, LookupError, TypeError, ValueError) as error:
            raise SettingError(f"{path} is not a search's journal, or is damaged") from error
        if differing:
            raise SettingError(
                f"the search in {path} differs from this one in its {differing[0]}: repeat the "
                "first command, or start a search under another name"
            )


def _as_stored(value: Any) -> Any:
    """Return a value as it would be read from the file, so that resuming changes no result."""
    return json.loads(json.dumps(value))
