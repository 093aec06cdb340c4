"""The figures of one evaluation, with the protocol that they were measured under."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from neuralcf.arrays import Array
from neuralcf.evaluation.metrics import NAMES
from neuralcf.text import counted, table

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Mapping[str, float]):
    """Maps names such as `"ndcg@10"` to means over the test users. Print it for a table."""

    protocol: str
    ks: tuple[int, ...]
    means: dict[str, float]
    user_ids: Array
    values_by_user: dict[str, Array]
    counts: dict[str, int]
    """`users`, `pairs`, `unknown_users`, pairs with `unknown_items`, and `repeats` left out."""

    def __getitem__(self, name: str) -> float:
        """Letter case does not matter, and with a single k neither does the `@k`."""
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
        import pandas as pd

        return pd.DataFrame({"user_id": self.user_ids, **self.values_by_user})

    @property
    def standard_errors(self) -> dict[str, float]:
        """Of each mean over users; empty if there is only one user."""
        users = len(self.user_ids)
        by_user = self.values_by_user if users > 1 else {}
        return {name: float(one.std(ddof=1) / math.sqrt(users)) for name, one in by_user.items()}

    def to_dict(self) -> dict[str, Any]:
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
        """A line on the test pairs that no model could hit, and one on those left out."""
        counts = self.counts
        lines = [f"Counted as misses: {self.misses}."] if self.misses else []
        if counts["repeats"]:
            lines.append(
                f"Left out: {counted(counts['repeats'], 'pair')} already seen in training."
            )
        return lines

    def __repr__(self) -> str:
        errors, counts = self.standard_errors, self.counts

        def cell(name: str) -> str:
            return f"{self[name]:.4f}" + (f" +/- {errors[name]:.4f}" if name in errors else "")

        rows = [[label, *(cell(f"{name}@{k}") for k in self.ks)] for name, label in NAMES.items()]
        lines = [
            f"Protocol: {self.protocol}.",
            f"{counted(counts['users'], 'user')}, {counted(counts['pairs'], 'test pair')}; "
            "+/- is one standard error.",
        ]
        return "\n".join([*lines, *self.caveats, table(["", *(f"@{k}" for k in self.ks)], rows)])
