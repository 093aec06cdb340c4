"""The contract that every model keeps."""

import dataclasses
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from types import NoneType
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform, get_args

import numpy as np

from neuralcf import archive
from neuralcf.arrays import Array, Floats, Weights
from neuralcf.checks import one_of, optional, whole, yes_or_no
from neuralcf.data.interactions import Interactions
from neuralcf.engines.cpu.threads import usable_cores
from neuralcf.engines.scorer import Scorer
from neuralcf.errors import NeuralCFWarning, NotFittedError, SettingError
from neuralcf.files import FilePath
from neuralcf.models import answers
from neuralcf.models.learned import Known, Learned
from neuralcf.models.settings import SETTINGS
from neuralcf.training.checkpoints import Checkpoints
from neuralcf.training.run import Record, Run, console_for

if TYPE_CHECKING:
    import pandas as pd

    from neuralcf.training.validation import Validation


def thread_count(threads: int | None) -> int:
    return optional(whole(1, 1024))("threads", threads) or usable_cores()


@dataclass_transform(kw_only_default=True, eq_default=False)
class _HasFields(ABC):  # noqa: B024
    def __init_subclass__(cls) -> None:
        dataclass(kw_only=True, eq=False, repr=False)(cls)


class Model(_HasFields):
    """A recommender. A subclass lists its settings as fields, learns weights and scores with them.

    Every call takes and returns the caller's own ids.
    """

    uses_weights: ClassVar[bool] = False
    uses_time: ClassVar[bool] = False
    random_state: int = 0

    def __new__(cls, *_: object, **settings: object) -> Self:
        names = cls.setting_names()
        if unknown := [name for name in settings if name not in names]:
            offer = f"its settings are {', '.join(names)}"
            raise SettingError(f"{cls.__name__} has no setting {unknown[0]!r}: {offer}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            check = SETTINGS[field.name].check
            check = optional(check) if NoneType in get_args(field.type) else check
            setattr(self, field.name, check(field.name, getattr(self, field.name)))

    @abstractmethod
    def learn(self, events: Interactions, run: Run) -> Learned:
        """Work out the weights, and leave the model itself as it is."""

    @abstractmethod
    def make_scorer(self, weights: Weights, known: Known) -> Scorer: ...

    @abstractmethod
    def check_weights(self, weights: Weights, known: Known) -> None:
        """Raise KeyError or ValueError unless weights from a file are safe to score with."""

    # Settings

    @classmethod
    def setting_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.setting_names()}

    def set_params(self, **settings: Any) -> Self:
        """Change settings. What was learned under the old ones is dropped."""
        self.__dict__ = self.but(**settings).__dict__
        return self

    def but(self, **settings: Any) -> Self:
        """A new, unfitted model with some settings changed."""
        return type(self)(**self.get_params() | settings)

    def __repr__(self) -> str:
        defaults = type(self)().get_params()
        changed = (f"{k}={v!r}" for k, v in self.get_params().items() if v != defaults[k])
        return f"{type(self).__name__}({', '.join(changed)})"

    # Learning

    def fit(
        self,
        data: Any,
        *,
        device: str = "cpu",
        threads: int | None = None,
        progress: bool | None = None,
        on_epoch: Callable[[Record, Self], None] | None = None,
        start_from: Any = None,
        checkpoints: FilePath | None = None,
        resume: bool = False,
    ) -> Self:
        """Learn from anything that `read` takes, and return the model.

        `threads` defaults to all usable cores, and `progress` to showing in a terminal or notebook.
        `on_epoch` gets each epoch's record and a copy of the model as it then stands.
        `start_from` gives NeuMF a trained GMF and MLP, or their files, to fuse and fine-tune.
        `checkpoints` names a folder to save progress in, and `resume` goes on from what is there.
        After Ctrl-C the model is as it was, and `interrupted_` is the best so far, or None.
        """
        from neuralcf.data.reading import read  # Loading and recommending do without it.
        from neuralcf.models.registry import load

        def watch(record: Record, weights: Weights) -> None:
            if on_epoch:
                on_epoch(record, self.but().adopt(self.known_of(events), Learned(weights)))

        def keep(model: Model, learned: Learned) -> None:
            self.interrupted_ = model.but().adopt(model.known_of(events), learned)

        one_of(["cpu"])("device", device)
        if resume and checkpoints is None:
            raise SettingError("resume needs the folder of checkpoints to resume from")
        console = console_for(optional(yes_or_no)("progress", progress))
        threads, events, model = thread_count(threads), read(data), self.but()
        given = start_from if isinstance(start_from, list | tuple) else filter(None, [start_from])
        parts = [part if isinstance(part, Model) else load(part) for part in given]
        if events.weights is not None and not self.uses_weights:
            message = f"{type(self).__name__} does not use the rows' weights"
            warnings.warn(message, NeuralCFWarning, stacklevel=2)
        job = type(self).__name__, model.get_params(), threads, parts
        saver = None if checkpoints is None else Checkpoints(checkpoints, resume, events, *job)
        self.interrupted_: Model | None = None
        run = Run(threads, console, watch, keep, saver)
        learned = model.learn_from(parts, events, run) if parts else model.learn(events, run)
        self.interrupted_ = None
        return self.adopt(self.known_of(events), learned)

    def settle(
        self, events: Interactions, validation: "Validation | None", run: Run
    ) -> dict[str, Any]:
        """Values for the settings that were left open."""
        return {}

    def settled(self, chosen: dict[str, Any]) -> Self:
        return self.but(**{name: chosen[name] for name in self.setting_names() if name in chosen})

    def learn_from(self, parts: "list[Model]", events: Interactions, run: Run) -> Learned:
        raise SettingError(f"only NeuMF starts from other models, not {type(self).__name__}")

    def known_of(self, events: Interactions) -> Known:
        return Known.of(events, timed=self.uses_time)

    def generator(self, purpose: str) -> np.random.Generator:
        """Each purpose has a stream of its own, so that one's draws never shift another's."""
        return np.random.default_rng([self.random_state, *purpose.encode()])

    def validate(self, weights: Weights, validation: "Validation", run: Run) -> float:
        return validation.ndcg(
            self.make_scorer(weights, self.known_of(validation.rest)), run.threads
        )

    def adopt(self, known: Known, learned: Learned) -> Self:
        """Become the fitted model that has these weights."""
        self._fitted = self.but(), known, learned
        self.__dict__.pop("scorer_", None)
        return self

    def _state(self) -> tuple[Self, Known, Learned]:
        if "_fitted" not in self.__dict__:
            raise NotFittedError(f"this {type(self).__name__} is not trained: call fit first")
        return self._fitted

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
    def history_(self) -> list[Record]:
        """A record for each epoch: its `stage`, `epoch`, `loss` and `validation` figure."""
        return self._state()[2].history

    @property
    def chosen_(self) -> dict[str, Any]:
        """What the fit decided for itself, such as `best_epoch`."""
        return self._state()[2].chosen

    @cached_property
    def scorer_(self) -> Scorer:
        as_fitted, known, learned = self._state()
        return as_fitted.settled(learned.chosen).make_scorer(learned.weights, known)

    # Answering

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        *,
        exclude_seen: bool = True,
        on_unknown: str = "error",
        threads: int | None = None,
    ) -> "pd.DataFrame":
        """The best `k` items for one user, several or (by default) all.

        The columns are user_id, item_id, score and rank, then item_name if the items have names.
        `on_unknown="popular"` gives a user who was not in training the most popular items.
        """
        import pandas as pd

        columns = answers.recommendations(
            self.scorer_,
            self.known_,
            self.user_ids_ if users is None else users,
            whole(1)("k", k),
            yes_or_no("exclude_seen", exclude_seen),
            one_of(["error", "popular"])("on_unknown", on_unknown) == "popular",
            thread_count(threads),
        )
        return pd.DataFrame(columns, copy=False)

    def predict(self, users: Any, items: Any, *, threads: int | None = None) -> Floats:
        """A ranking score for each pair, or NaN for an unknown id. One id pairs with many."""
        return answers.predictions(self.scorer_, self.known_, users, items, thread_count(threads))

    def seen(self, user: Any) -> Array:
        """The items that a user had in training."""
        codes = answers.known_users(self.known_, [user])
        return np.asarray(self.item_ids_[self.known_.seen.take(codes).codes])

    def save(self, path: FilePath) -> None:
        """Write one file with the settings, weights, ids and each user's seen items."""
        as_fitted, known, learned = self._state()
        document = {
            "model": type(self).__name__,
            "settings": as_fitted.get_params(),
            "history": learned.history,
            "chosen": learned.chosen,
            "reading": known.reading,
        }
        arrays = known.packed() | archive.prefixed("weights", learned.weights)
        archive.write(path, document, arrays)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "scorer_"}
