"""What every trained model boils down to: something that scores items for users."""

from abc import ABC, abstractmethod

from neuralcf.arrays import Codes, Floats, Lists


class Scorer(ABC):
    """Higher is better. Calls run on the caller's thread, and several may run at once."""

    n_items: int
    shortlists = False
    is_linear = True
    """No hidden layer runs for each pair, so scoring the whole catalogue is cheap."""

    @abstractmethod
    def all(self, users: Codes) -> Floats:
        """A row for each user. Columns past `n_items` are padding."""

    @abstractmethod
    def listed(self, users: Codes, items: Lists) -> Floats:
        """A score for each code in `items`, which has a list for each user."""

    def shortlist(self, users: Codes, least: int) -> tuple[Lists | None, Floats]:
        """The items worth ranking, with `least` unseen ones a user, and their scores.

        None stands for the whole catalogue.
        """
        return None, self.all(users)
