"""The finished trials, and the file that lets a search go on from them."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from neuralcf.errors import SettingError
from neuralcf.files import FilePath, check_output, replacing


@dataclass(frozen=True)
class Trial:
    number: int
    state: str
    """`complete`, `pruned` or `failed`."""
    validation: float | None
    seconds: float
    settings: dict[str, Any]
    """The searched ones. The first trial has none."""
    point: dict[str, float] = field(default_factory=dict)
    """The same, as Optuna drew them."""
    curve: list[float] = field(default_factory=list)
    """The fit's own validation figure after each epoch."""
    error: str | None = None


class Journal:
    def __init__(self, path: FilePath | None, resume: bool, job: dict[str, Any]) -> None:
        """`job` is all that must stay the same for trials to be comparable."""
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
        stored = _as_stored(settings)
        return any(trial.settings == stored for trial in self.trials)

    def add(self, trial: Trial) -> None:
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
    """As it comes back from the file, so that a resumed search equals an unbroken one."""
    return json.loads(json.dumps(value))
