"""The figures of several models on one split, as a table, as data and as a page."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from neuralcf.arrays import Array
from neuralcf.evaluation.comparison.users import Sample, activity_bands
from neuralcf.evaluation.intervals import Interval
from neuralcf.evaluation.metrics import title
from neuralcf.evaluation.result import Evaluation
from neuralcf.files import FilePath, replacing
from neuralcf.models.base import Model
from neuralcf.text import counted, printable, table
from neuralcf.training.run import Record

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Entry:
    """One model's results. `model` has its settings, and is not trained."""

    model: Model
    evaluation: Evaluation
    coverage: float
    popularity_bias: float | None
    fit_seconds: float
    recommend_seconds: float
    history: list[Record]
    sample_lists: Array


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """Print it for a table, or `save` it as a report. `entries` come best first."""

    entries: dict[str, Entry]
    failures: dict[str, str]
    metric: str
    against: str
    split: str
    protocol: str
    trained_on: dict[str, int]
    history_lengths: Array
    samples: list[Sample]

    @property
    def best(self) -> str:
        return next(iter(self.entries))

    def values(self, label: str) -> Array:
        """A model's figure for each test user."""
        return self.entries[label].evaluation.values_by_user[self.metric]

    def difference(self, label: str, against: str | None = None) -> Interval:
        """One model's figure less another's, paired by user."""
        return Interval.of(self.values(label) - self.values(against or self.against))

    def by_activity(self) -> list[dict[str, Any]]:
        """Each model's mean in each band of users, by their number of `items` in training."""
        return [
            {
                "items": band,
                "users": int(marks.sum()),
                "means": {label: float(self.values(label)[marks].mean()) for label in self.entries},
            }
            for band, marks in activity_bands(self.history_lengths).items()
        ]

    def _row(self, label: str) -> dict[str, Any]:
        entry, difference = self.entries[label], self.difference(label)
        return {
            "model": label,
            **{name: entry.evaluation[name] for name in entry.evaluation.values_by_user},
            "difference": difference.mean,
            "difference_low": difference.low,
            "difference_high": difference.high,
            "coverage": entry.coverage,
            "popularity_bias": entry.popularity_bias,
            "fit_seconds": entry.fit_seconds,
            "recommend_seconds": entry.recommend_seconds,
        }

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(map(self._row, self.entries)).set_index("model")

    def to_dict(self) -> dict[str, Any]:
        facts = "split", "protocol", "metric", "against", "best", "trained_on", "failures"
        return {name: getattr(self, name) for name in facts} | {
            "tested_on": self.entries[self.best].evaluation.counts,
            "models": [
                self._row(label) | {"settings": entry.model.get_params(), "history": entry.history}
                for label, entry in self.entries.items()
            ],
            "by_activity": self.by_activity(),
        }

    def save(self, path: FilePath) -> None:
        """Write the report: one HTML file that needs no network and runs no script."""
        from neuralcf.evaluation.comparison.report.page import render

        with replacing(path) as draft:
            draft.write_text(render(self), encoding="utf-8")

    def summary(self) -> list[str]:
        """What was tested, and how."""
        evaluation = self.entries[self.best].evaluation
        users, pairs = evaluation.counts["users"], evaluation.counts["pairs"]
        return [
            f"Tested on {self.split}: {counted(users, 'user')}, {counted(pairs, 'pair')}.",
            f"Protocol: {self.protocol}.",
            *evaluation.caveats,
        ]

    def cells(self) -> list[list[str]]:
        """The table that the terminal and the report both show: a header, then a row a model."""
        k = self.metric.partition("@")[2]
        figures = self.metric, f"ndcg@{k}" if self.metric == f"hr@{k}" else f"hr@{k}"
        header = ["Model", *map(title, figures), f"vs {self.against}", "95% interval"]
        rows = [[*header, "Coverage", "Pop. bias", "Fit", "Recommend"]]
        for label, entry in self.entries.items():
            gap, bias = self.difference(label), entry.popularity_bias
            interval = "" if gap.margin is None else f"{gap.low:+.4f} to {gap.high:+.4f}"
            paired = [f"{gap.mean:+.4f}", interval + " *" * gap.excludes_zero]
            rows.append(
                [
                    label,
                    *(f"{entry.evaluation[name]:.4f}" for name in figures),
                    *(["", ""] if label == self.against else paired),
                    f"{entry.coverage:.1%}",
                    "" if bias is None else f"{bias:.2f}x",
                    f"{entry.fit_seconds:.1f} s",
                    f"{entry.recommend_seconds:.2f} s",
                ]
            )
        return rows

    def __repr__(self) -> str:
        header, *rows = self.cells()
        notes = [
            f"Differences in {title(self.metric)} are paired by user; * marks those beyond chance.",
            "Pop. bias: how many times as popular the recommended items are as the test items.",
            *(printable(f"{label} failed: {why}") for label, why in self.failures.items()),
        ]
        return "\n".join([*self.summary(), "", table(header, rows), "", *notes])
