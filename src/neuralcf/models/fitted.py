"""What a model holds once it is trained."""

import threading
from abc import abstractmethod
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast
from weakref import WeakKeyDictionary

from neuralcf.arrays import Array, Floats, Weights
from neuralcf.checks import yes_or_no
from neuralcf.data.training_data import FitResult, TrainingData
from neuralcf.engines.scorer import Scorer
from neuralcf.errors import NotFittedError, OutputError
from neuralcf.files import locked
from neuralcf.locations import Location, label_of, scheme_of
from neuralcf.models.configurable import Configurable
from neuralcf.persistence import archive
from neuralcf.training import similarity
from neuralcf.training.index import Index
from neuralcf.training.run import Record

# Kept outside the models, which can then be copied and pickled.
_LOCKS: "WeakKeyDictionary[Fitted, threading.RLock]" = WeakKeyDictionary()


@dataclass(frozen=True)
class State:
    """All that a trained model is. A change makes a new one, so no reader sees half of it."""

    settings: "Fitted"
    """An untrained model with the settings that the fit was given."""
    known: TrainingData
    learned: FitResult
    index: Index | None = None

    @cached_property
    def scorer(self) -> Scorer:
        model = self.settings.settled(self.learned.chosen)
        exact = model.make_scorer(self.learned.weights, self.known)
        return self.index.around(exact, self.known) if self.index else exact

    @cached_property
    def similarity(self) -> Scorer:
        model = self.settings.settled(self.learned.chosen)
        return model.make_similarity(self.learned.weights, self.known)

    def __reduce__(self) -> tuple[Any, ...]:
        return State, (self.settings, self.known, self.learned, self.index)


class Fitted(Configurable):
    @abstractmethod
    def make_scorer(self, weights: Weights, known: TrainingData) -> Scorer: ...

    @abstractmethod
    def check_weights(self, weights: Weights, known: TrainingData) -> None:
        """Raise KeyError or ValueError unless weights from a file are safe to score with."""

    def vectors(self, weights: Weights, known: TrainingData, side: str) -> Floats:
        """A row for each `"user"` or `"item"`. This serves a model that has none of its own."""
        return similarity.singular_vectors(known)[side]

    def make_similarity(self, weights: Weights, known: TrainingData) -> Scorer:
        """A scorer whose users are the items."""
        if self.has_telling_vectors(known):
            return similarity.by_cosine(self.vectors(weights, known, "item"))
        return similarity.by_shared_users(known)

    def has_telling_vectors(self, known: TrainingData) -> bool:
        """Whether the items' vectors show likeness better than shared users do."""
        return False

    def saved_settings(self) -> dict[str, Any]:
        return self.get_params()

    def adopt(
        self,
        known: TrainingData,
        learned: FitResult,
        settings: Self | None = None,
        index: Index | None = None,
    ) -> Self:
        """Become the fitted model that has these weights."""
        self._fitted = State(settings or self.but(), known, learned, index)
        return self

    def _current(self) -> State:
        if "_fitted" not in self.__dict__:
            raise NotFittedError(f"this {type(self).__name__} is not trained: call fit first")
        return self._fitted

    def _state(self) -> tuple[Self, TrainingData, FitResult]:
        state = self._current()
        return cast(Self, state.settings), state.known, state.learned

    def _snapshot(self) -> Self:
        """Return the model as it is now, whatever another thread does to it during an answer."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def _lock(self) -> "threading.RLock":
        """Return the lock that threads hold while they change or save this model."""
        return _LOCKS.setdefault(self, threading.RLock())

    def _as_fitted(self) -> Self:
        """An unfitted model with the settings that the fit had or chose."""
        settings, _, learned = self._state()
        return settings.settled(learned.chosen)

    @property
    def known_(self) -> TrainingData:
        return self._state()[1]

    @property
    def user_ids_(self) -> Array:
        return self.known_.user_ids.values.copy()

    @property
    def item_ids_(self) -> Array:
        return self.known_.item_ids.values.copy()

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
        return deepcopy(self._state()[2].history)

    @property
    def chosen_(self) -> dict[str, Any]:
        """What the fit decided for itself, such as `best_epoch`."""
        return deepcopy(self._state()[2].chosen)

    @property
    def index_(self) -> dict[str, Any] | None:
        """The `shortlist`, the `target` and the measured `recall` of the index, if there is one."""
        index = self._current().index
        return index.facts() if index else None

    @property
    def scorer_(self) -> Scorer:
        return self._current().scorer

    @property
    def similarity_(self) -> Scorer:
        return self._current().similarity

    def save(self, path: Location, *, force: bool = False) -> None:
        """Write one file with the settings, weights, ids and each user's seen items.

        The file is no more readable than the logs that the model has learned from.

        Args:
            path: A path, or the URL of an object in a store.
            force: Replace the file even if another program has changed it since this model was
                loaded from it or saved to it. That is otherwise refused, since it would undo the
                other's update.
        """
        self._current()
        with self._lock(), locked(path):
            expected = None if yes_or_no("force", force) else self._checksums.get(_place(path))
            if expected and archive.checksum_at(path) not in (None, expected):
                raise OutputError(
                    f"{label_of(path)} has changed since this model was loaded or saved, and "
                    "saving would undo that: load it again and repeat the update, or set force=True"
                )
            document, arrays = self._contents()
            self._note_file(path, archive.write(path, document, arrays, self.known_.reading.access))

    @property
    def _checksums(self) -> dict[str, str]:
        """What was in each file when the model was last loaded from it or saved to it."""
        return cast(dict[str, str], vars(self).get("_files", {}))

    def _note_file(self, path: Location, checksum: str) -> None:
        self._files = self._checksums | {_place(path): checksum}

    def _contents(self) -> tuple[dict[str, Any], Weights]:
        state = self._current()
        known, learned = state.known, state.learned
        document: dict[str, Any] = {
            "model": type(self).__name__,
            "settings": state.settings.saved_settings(),
            "history": learned.history,
            "chosen": learned.chosen,
            "reading": known.reading.to_json(),
            "features": {side: own.specs for side, own in known.features.items()},
        }
        arrays = known.packed() | archive.prefixed("weights", learned.weights)
        if state.index:
            document["index"] = state.index.facts()
            arrays |= state.index.packed()
        return document, arrays


def _place(path: Location) -> str:
    """Return one spelling for all the paths of a file."""
    return label_of(path) if scheme_of(path) else str(Path(path).expanduser().resolve())
