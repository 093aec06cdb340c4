"""What every trained model boils down to: something that scores items for users."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

from neuralcf.arrays import CSR, Codes, Floats
from neuralcf.engines.fields import Field
from neuralcf.timeline import Histories


class Scorer(ABC):
    """Higher is better. Calls run on the caller's thread, and several may run at once."""

    n_items: int
    uses_candidates = False
    threads = 1
    """How many threads one call may use, for a caller that makes only one."""
    is_linear = True
    """No hidden layer runs for each pair, so scoring the whole catalogue is cheap."""

    @abstractmethod
    def all(self, users: Codes) -> Floats:
        """A row for each user. Columns past `n_items` are padding."""

    @abstractmethod
    def listed(self, users: Codes, items: CSR) -> Floats:
        """A score for each code in `items`, which has a list for each user."""

    @abstractmethod
    def for_cold_start(self, guests: Histories) -> "Scorer":
        """A scorer whose users are these, known only by their histories. It shares the items."""

    def in_context(self, context: Sequence[Field]) -> "Scorer":
        """A scorer for one occasion, which each field describes in its only row."""
        return self

    def shortlist(self, users: Codes, least: int) -> tuple[CSR | None, Floats]:
        """The items worth ranking, with `least` unseen ones a user, and their scores.

        None stands for the whole catalogue.
        """
        return None, self.all(users)

    def upper_bounds(self, users: Codes) -> Floats | None:
        """Like `all`, but bounds that no score exceeds. None unless they are far cheaper."""
        return None

    def but(self, **changes: Any) -> Self:
        twin = copy.copy(self)
        vars(twin).update(changes)
        return twin


class RowsOnDemand:
    """Stands in for a table that is only ever asked for some of its rows."""

    def __init__(self, rows_of: Callable[[Codes], Floats]) -> None:
        self.rows_of = rows_of

    def __getitem__(self, which: Codes) -> Floats:
        return self.rows_of(which)


class VectorScorer(Scorer):
    """A user is a row of numbers."""

    users: Floats
    fold_in: "Callable[[VectorScorer, Histories], Floats]"
    """Finds the rows of guests."""
    shift_for: Callable[[Sequence[Field]], Floats] | None = None
    """What a context adds to a user's row."""
    shift: Floats | None = None

    def user_rows(self, users: Codes) -> Floats:
        return self.users[users] if self.shift is None else self.users[users] + self.shift

    def for_cold_start(self, guests: Histories) -> Scorer:
        return self.but(users=self.fold_in(self, guests))

    def in_context(self, context: Sequence[Field]) -> Scorer:
        return self.but(shift=self.shift_for(context)) if self.shift_for else self
