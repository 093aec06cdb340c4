"""What a model holds once it is trained."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, Self

from neuralcf import archive
from neuralcf.arrays import Array, Floats, Weights
from neuralcf.engines.scorer import Scorer
from neuralcf.errors import NotFittedError
from neuralcf.files import FilePath
from neuralcf.models import similarity
from neuralcf.models.configurable import Configurable
from neuralcf.models.index import Index
from neuralcf.models.learned import Known, Learned
from neuralcf.training.run import Record

_DERIVED = ("scorer_", "similarity_")


class Fitted(Configurable):
    @abstractmethod
    def make_scorer(self, weights: Weights, known: Known) -> Scorer: ...

    @abstractmethod
    def check_weights(self, weights: Weights, known: Known) -> None:
        """Raise KeyError or ValueError unless weights from a file are safe to score with."""

    def vectors(self, weights: Weights, known: Known, side: str) -> Floats:
        """A row for each `"user"` or `"item"`. This serves a model that has none of its own."""
        return similarity.singular_vectors(known)[side]

    def make_similarity(self, weights: Weights, known: Known) -> Scorer:
        """A scorer whose users are the items."""
        if self.has_telling_vectors(known):
            return similarity.by_cosine(self.vectors(weights, known, "item"))
        return similarity.by_shared_users(known)

    def has_telling_vectors(self, known: Known) -> bool:
        """Whether the items' vectors show likeness better than shared users do."""
        return False

    def saved_settings(self) -> dict[str, Any]:
        return self.get_params()

    def adopt(
        self,
        known: Known,
        learned: Learned,
        settings: Self | None = None,
        index: Index | None = None,
    ) -> Self:
        """Become the fitted model that has these weights."""
        self._fitted, self._index = (settings or self.but(), known, learned), index
        for name in _DERIVED:
            self.__dict__.pop(name, None)
        return self

    def _state(self) -> tuple[Self, Known, Learned]:
        if "_fitted" not in self.__dict__:
            raise NotFittedError(f"this {type(self).__name__} is not trained: call fit first")
        return self._fitted

    def _as_fitted(self) -> Self:
        """An unfitted model with the settings that the fit had or chose."""
        return self._state()[0].settled(self.chosen_)

    @property
    def known_(self) -> Known:
        return self._state()[1]

    @property
    def user_ids_(self) -> Array:
        return self.known_.user_ids.values

    @property
    def item_ids_(self) -> Array:
        return self.known_.item_ids.values

    @property
    def weights_(self) -> Weights:
        """Named arrays. Their rows follow `user_ids_` and `item_ids_`."""
        return self._state()[2].weights

    @property
    def features_(self) -> dict[str, dict[str, str]]:
        """The kind of each column in use, by "user", "item" and "context"."""
        sides = self.known_.features.items()
        return {side: {spec["name"]: spec["kind"] for spec in own.specs} for side, own in sides}

    @property
    def history_(self) -> list[Record]:
        """A record for each epoch: its `stage`, `epoch`, `loss` and `validation` figure."""
        return self._state()[2].history

    @property
    def chosen_(self) -> dict[str, Any]:
        """What the fit decided for itself, such as `best_epoch`."""
        return self._state()[2].chosen

    @property
    def index_(self) -> dict[str, Any] | None:
        """The `shortlist`, the `target` and the measured `recall` of the index, if there is one."""
        self._state()
        return self._index.facts() if self._index else None

    @cached_property
    def scorer_(self) -> Scorer:
        exact = self._as_fitted().make_scorer(self.weights_, self.known_)
        return self._index.around(exact, self.known_) if self._index else exact

    @cached_property
    def similarity_(self) -> Scorer:
        return self._as_fitted().make_similarity(self.weights_, self.known_)

    def save(self, path: FilePath) -> None:
        """Write one file with the settings, weights, ids and each user's seen items."""
        as_fitted, known, learned = self._state()
        document: dict[str, Any] = {
            "model": type(self).__name__,
            "settings": as_fitted.saved_settings(),
            "history": learned.history,
            "chosen": learned.chosen,
            "reading": known.reading,
            "features": {side: own.specs for side, own in known.features.items()},
        }
        arrays = known.packed() | archive.prefixed("weights", learned.weights)
        if self._index:
            document, arrays = document | {"index": self.index_}, arrays | self._index.packed()
        archive.write(path, document, arrays)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name not in _DERIVED}
