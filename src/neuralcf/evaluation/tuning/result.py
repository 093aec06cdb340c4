"""What a search found."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from neuralcf.evaluation.metrics import title
from neuralcf.evaluation.tuning.journal import Trial
from neuralcf.models.base import Model, settings_text
from neuralcf.text import counted, table

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = 5


def best_first(trials: list[Trial]) -> list[Trial]:
    """The complete trials. A tie goes to the earlier one, so the defaults have to be beaten."""
    complete = (trial for trial in trials if trial.validation is not None)
    return sorted(complete, key=lambda trial: -(trial.validation or 0))


def spelled(settings: dict[str, Any]) -> str:
    pairs = (f"{name}={str(value).replace(' ', '')}" for name, value in settings.items())
    return " ".join(pairs) or "the defaults"


@dataclass(frozen=True, repr=False, eq=False)
class Tuning:
    """`model` has the best settings, and is trained on all rows. Print this for a summary."""

    model: Model
    trials: list[Trial]
    metric: str
    users: int
    """How many users were validated on."""

    @property
    def best(self) -> Trial | None:
        """None if the budget ended before the first trial did."""
        return next(iter(best_first(self.trials)), None)

    def _rows(self) -> list[dict[str, Any]]:
        names = "number", "state", "validation", "seconds", "error", "settings"
        return [{name: getattr(trial, name) for name in names} for trial in self.trials]

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each trial, and a column for each searched setting."""
        import pandas as pd

        rows = self._rows()
        for row in rows:
            row |= row.pop("settings")
        return pd.DataFrame(rows)

    def to_dict(self) -> dict[str, Any]:
        return {
            "model": type(self.model).__name__,
            "settings": self.model.get_params(),
            "metric": self.metric,
            "users": self.users,
            "best_trial": self.best and self.best.number,
            "validation": self.best and self.best.validation,
            "default_validation": self.trials[0].validation if self.trials else None,
            "trials": self._rows(),
        }

    def __repr__(self) -> str:
        if not self.trials:
            return f"No trial finished, so the model is {settings_text(self.model)}."
        states = Counter(trial.state for trial in self.trials)
        shown = best_first(self.trials)[:_SHOWN]
        shown += [first for first in self.trials[:1] if first not in shown]
        rows = [(one.number, one.validation, spelled(one.settings)) for one in shown]
        lines = [
            f"{counted(len(self.trials), 'trial')} of {type(self.model).__name__}: "
            f"{', '.join(f'{count} {state}' for state, count in states.items())}. "
            f"Validated on {counted(self.users, 'user')}, over the whole catalogue.",
            table(["Trial", title(self.metric), "Settings"], rows),
        ]
        if len(self.trials) > 1:
            lines.append("The best figure is optimistic, since it was chosen on the same rows.")
        return "\n".join(lines)
