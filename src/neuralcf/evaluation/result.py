"""The metrics of one evaluation, with the protocol that they were measured under."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from neuralcf.arrays import Array
from neuralcf.evaluation.metrics import NAMES
from neuralcf.text import counted, html_table, table

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Mapping[str, float]):
    """What `evaluate` returns: a mapping from names such as `"ndcg@10"` to means over test users.

    Print it for a table.

    Attributes:
        protocol: How the test items were ranked, in words.
        ks: The list lengths at which the metrics were measured.
        means: Each metric's value, by name.
        user_ids: The ids of the test users.
        values_by_user: Each metric's value for each of `user_ids`. Coverage has none.
        counts: The numbers of test `users` and `pairs`, of `unknown_users`, of pairs with
            `unknown_items`, and of the `repeats` that were left out.
    """

    protocol: str
    ks: tuple[int, ...]
    means: dict[str, float]
    user_ids: Array
    values_by_user: dict[str, Array]
    counts: dict[str, int]

    def __getitem__(self, name: str) -> float:
        """Return a metric by its name in any letter case. With a single k, `@k` is optional."""
        name = str(name).lower()
        name = name if "@" in name or len(self.ks) > 1 else f"{name}@{self.ks[0]}"
        if name not in self.means:
            raise KeyError(f"{name} was not measured; there are {', '.join(self.means)}")
        return self.means[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.means)

    def __len__(self) -> int:
        return len(self.means)

    @property
    def per_user(self) -> "pd.DataFrame":
        """A table with a row for each test user and a column for each metric."""
        import pandas as pd

        return pd.DataFrame({"user_id": self.user_ids, **self.values_by_user})

    @property
    def standard_errors(self) -> dict[str, float]:
        """The standard error of each mean over users. Empty if there is only one user."""
        users = len(self.user_ids)
        by_user = self.values_by_user if users > 1 else {}
        return {name: float(one.std(ddof=1) / math.sqrt(users)) for name, one in by_user.items()}

    def to_dict(self) -> dict[str, Any]:
        """Return the protocol, the metrics, their standard errors and the counts as JSON values."""
        errors = self.standard_errors
        return {"protocol": self.protocol, **self.means, "standard_errors": errors, **self.counts}

    @property
    def misses(self) -> str:
        """The test users and items that the model does not know, in words; empty if none."""
        users = self.counts["unknown_users"]
        pairs = self.counts["unknown_items"]
        if not (users or pairs):
            return ""
        return (
            f"{counted(users, 'unknown user')}, and {counted(pairs, 'pair')} with an unknown item"
        )

    @property
    def caveats(self) -> list[str]:
        """Sentences on the test pairs that counted as misses, and on those that were left out."""
        counts = self.counts
        lines = [f"Counted as misses: {self.misses}."] if self.misses else []
        if counts["repeats"]:
            lines.append(
                f"Left out: {counted(counts['repeats'], 'pair')} already seen in training."
            )
        return lines

    def __repr__(self) -> str:
        return "\n".join([*self._summary(), table(*self._table())])

    def _repr_html_(self) -> str:
        return html_table(*self._table(), above=self._summary())

    def _summary(self) -> list[str]:
        users = counted(self.counts["users"], "user")
        pairs = counted(self.counts["pairs"], "test pair")
        return [
            f"Protocol: {self.protocol}.",
            f"{users}, {pairs}; +/- is one standard error.",
            *self.caveats,
        ]

    def _table(self) -> tuple[list[str], list[list[str]]]:
        """Return the header, and a row for each metric with a column for each k."""
        errors = self.standard_errors

        def cell(name: str) -> str:
            return f"{self[name]:.4f}" + (f" +/- {errors[name]:.4f}" if name in errors else "")

        rows = [[label, *(cell(f"{name}@{k}") for k in self.ks)] for name, label in NAMES.items()]
        return ["", *(f"@{k}" for k in self.ks)], rows
