"""The figures of several models on one split, as a table, as data and as a page."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from neuralcf.access import Access
from neuralcf.arrays import Array
from neuralcf.checks import not_negative
from neuralcf.engines.cpu.ranking.top_k import top_k
from neuralcf.errors import DataError, SettingError
from neuralcf.evaluation.candidates import label_named
from neuralcf.evaluation.comparison.users import NamedList, Sample, activity_bands, sample_lists
from neuralcf.evaluation.intervals import Interval
from neuralcf.evaluation.metrics import coverage, popularity_bias, title
from neuralcf.evaluation.protocols import Evaluator
from neuralcf.evaluation.result import Evaluation
from neuralcf.files import FilePath, replacing
from neuralcf.models.base import Model, clone, state_of
from neuralcf.text import counted, printable, table
from neuralcf.training.run import Record

if TYPE_CHECKING:
    import pandas as pd


class Options(NamedTuple):
    """The checked keywords of `compare` that say what to measure and what to show."""

    k: int
    metric: str
    against: str | None
    samples: int
    show_user_ids: bool
    random_state: int


@dataclass(frozen=True, eq=False)
class Entry:
    """One model's results. `model` has its settings, and is not trained."""

    model: Model
    evaluation: Evaluation
    coverage: float
    popularity_bias: float | None
    fit_seconds: float | None
    """None if the model came trained."""
    recommend_seconds: float
    history: list[Record]
    sample_lists: list[NamedList]

    @classmethod
    def measured(
        cls,
        model: Model,
        exam: Evaluator,
        sample_rows: Array,
        k: int,
        threads: int,
        fit_seconds: float | None = None,
    ) -> "Entry":
        """Measure a trained model, and keep the lists of the test users at `sample_rows`."""
        known = state_of(model).data
        # The exam goes first, so that loading compiled code is not timed as recommending.
        evaluation = exam.evaluate(model, k, threads)
        started = time.perf_counter()
        # The lists that users would get: the exam's may be drawn from sampled negatives.
        lists = top_k(state_of(model).scorer, exam.users, k, threads, excluded=exam.excluded).items
        recommend_seconds = time.perf_counter() - started
        return cls(
            model=clone(model),
            evaluation=evaluation,
            coverage=coverage(lists, known.n_items, k),
            popularity_bias=popularity_bias(lists, exam.targets.indices, known.popularity),
            fit_seconds=fit_seconds,
            recommend_seconds=recommend_seconds,
            history=model.history_,
            sample_lists=sample_lists(sample_rows, exam, known, lists),
        )


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """Print it for a table, or `save` it as a report. `entries` come best first."""

    entries: dict[str, Entry]
    failures: dict[str, str]
    metric: str
    against: str
    split: str
    protocol: str
    trained_on: dict[str, int] | None
    """How many `rows`, `users` and `items`; None if the models came trained."""
    history_lengths: Array
    samples: list[Sample]
    access: Access
    """Who may read the rows that the samples show."""

    @classmethod
    def ranked(
        cls, entries: dict[str, Entry], options: Options, samples: list[Sample], **fields: Any
    ) -> "Comparison":
        """Put the entries in order, best first, and add their lists to the samples."""
        metric = f"{options.metric}@{options.k}"
        entries = dict(sorted(entries.items(), key=lambda pair: -pair[1].evaluation[metric]))
        against = options.against if options.against in entries else next(iter(entries))
        filled = []
        for number, sample in enumerate(samples):
            lists = {label: entry.sample_lists[number] for label, entry in entries.items()}
            filled.append(sample._replace(lists=lists))
        return cls(entries=entries, metric=metric, against=against, samples=filled, **fields)

    @property
    def best(self) -> str:
        return next(iter(self.entries))

    def values(self, label: str) -> Array:
        """A model's figure for each test user."""
        return self.entries[label].evaluation.values_by_user[self.metric]

    def difference(self, label: str, against: str | None = None) -> Interval:
        """One model's figure less another's, paired by user."""
        return Interval.of(self.values(label) - self.values(against or self.against))

    def beaten_by(self, label: str, tolerance: float = 0.0) -> list[str]:
        """Return the models that beat this one beyond chance, and by more than `tolerance`.

        Such a model leads by more than `tolerance` over the whole of its paired 95% interval.
        A comparison that could not show a loss is an error, so that no model passes by default.
        """
        tolerance = not_negative("tolerance", tolerance)
        label = label_named("the model", label, [*self.entries, *self.failures])
        if self.failures:
            raise DataError(f"cannot judge {label}, since {', '.join(self.failures)} failed")
        if len(self.entries) < 2:
            raise SettingError(f"cannot judge {label} alone: compare it with another model")
        counts = self.entries[self.best].evaluation.counts
        if counts.get("leaked_users", 0) > counts["users"]:
            raise DataError(
                f"cannot judge {label}: a model seems to have learned the test rows of most "
                "users. Test on rows that are newer than all of the models"
            )
        if not self.values(self.best).any():
            raise DataError(f"cannot judge {label}: no model found any test item")
        better = []
        for other in self.entries:
            least_lead = self.difference(other, label).low
            if least_lead is None:
                raise DataError(f"cannot judge {label} on one test user: give more test rows")
            if least_lead > tolerance:
                better.append(other)
        return better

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
                {
                    **self._row(label),
                    "settings": entry.model.get_params(),
                    "history": entry.history,
                    "tested_on": entry.evaluation.counts,
                }
                for label, entry in self.entries.items()
            ],
            "by_activity": self.by_activity(),
        }

    def save(self, path: FilePath) -> None:
        """Write the report: one HTML file that needs no network and runs no script."""
        from neuralcf.evaluation.comparison.report.page import render

        with replacing(path, self.access) as draft:
            draft.write_text(render(self), encoding="utf-8")

    def summary(self) -> list[str]:
        """What was tested, and how."""
        evaluation = self.entries[self.best].evaluation
        users, pairs = evaluation.counts["users"], evaluation.counts["pairs"]
        return [
            f"Tested on {self.split}: {counted(users, 'user')}, {counted(pairs, 'pair')}.",
            f"Protocol: {self.protocol}.",
            *(evaluation.caveats if self.trained_on else self._caveats_of_trained()),
        ]

    def _caveats_of_trained(self) -> list[str]:
        """Lines on what each model does not know, and on what was left out for all of them."""
        lines = []
        for label, entry in self.entries.items():
            if misses := entry.evaluation.misses:
                lines.append(printable(f"Counted as misses for {label}: {misses}."))
        counts = self.entries[self.best].evaluation.counts
        if counts["repeats"]:
            pairs = counted(counts["repeats"], "pair")
            lines.append(f"Left out for all: {pairs} that a model saw in training.")
        if counts["leaked_users"]:
            users = counted(counts["leaked_users"], "user")
            lines.append(
                f"Left out for all: {users} whose test rows a model seems to have learned."
            )
        return lines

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
                    "" if entry.fit_seconds is None else f"{entry.fit_seconds:.1f} s",
                    f"{entry.recommend_seconds:.2f} s",
                ]
            )
        if self.trained_on is None:
            column = rows[0].index("Fit")
            return [row[:column] + row[column + 1 :] for row in rows]
        return rows

    def __repr__(self) -> str:
        header, *rows = self.cells()
        notes = [
            f"Differences in {title(self.metric)} are paired by user; * marks those beyond chance.",
            "Pop. bias: how many times as popular the recommended items are as the test items.",
            *(printable(f"{label} failed: {why}") for label, why in self.failures.items()),
        ]
        return "\n".join([*self.summary(), "", table(header, rows), "", *notes])
