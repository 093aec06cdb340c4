"""What every trained model boils down to: something that scores items for users."""

from abc import ABC, abstractmethod

from neuralcf.arrays import Codes, Floats, Lists


class Scorer(ABC):
    """Higher is better. Calls run on the caller's thread, and several may run at once."""

    n_items: int

    @abstractmethod
    def all(self, users: Codes) -> Floats:
        """A row for each user. Columns past `n_items` are padding."""

    @abstractmethod
    def listed(self, users: Codes, items: Lists) -> Floats:
        """A score for each code in `items`, which has a list for each user."""

    def shortlist(self, users: Codes, least: int) -> Lists | None:
        """The unseen items worth scoring, `least` or more a user, if not the whole catalogue."""
        return None
