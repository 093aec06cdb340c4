"""The contract that every model keeps: here, how it learns."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from neuralcf.arrays import Weights
from neuralcf.checks import one_of, optional, yes_or_no
from neuralcf.data.interactions import Interactions
from neuralcf.errors import NeuralCFWarning, SettingError
from neuralcf.files import FilePath
from neuralcf.models.change import Change, read_like
from neuralcf.models.learned import Known, Learned
from neuralcf.models.recommender import Recommender, thread_count
from neuralcf.training.checkpoints import Checkpoints
from neuralcf.training.run import Record, Run, console_for

if TYPE_CHECKING:
    from neuralcf.training.validation import Validation


class Model(Recommender):
    """A subclass lists its settings as fields, learns weights and scores with them."""

    uses_weights: ClassVar[bool] = False
    uses_time: ClassVar[bool] = False

    @abstractmethod
    def learn(self, events: Interactions, run: Run) -> Learned:
        """Work out the weights, and leave the model itself as it is."""

    def relearn(self, weights: Weights, change: Change, run: Run) -> Weights:
        """Take in new rows, with no setting left open. A closed form is simply solved again."""
        return self.learn(change.events, run).weights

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
        self._warn_of_unused(events)
        job = type(self).__name__, model.get_params(), threads, parts
        saver = None if checkpoints is None else Checkpoints(checkpoints, resume, events, *job)
        self.interrupted_: Model | None = None
        run = Run(threads, console, watch, keep, saver)
        learned = model.learn_from(parts, events, run) if parts else model.learn(events, run)
        self.interrupted_ = None
        return self.adopt(self.known_of(events), learned)

    def partial_fit(
        self,
        data: Any,
        *,
        device: str = "cpu",
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Learn new rows, users and items on top of the old ones, and return the model.

        Rows that it has had are skipped. A file or table is read as the first one was, with the
        same filters. A model that is not trained yet is fitted.
        """
        if "_fitted" not in vars(self):
            return self.fit(data, device=device, threads=threads, progress=progress)
        one_of(["cpu"])("device", device)
        run = Run(thread_count(threads), console_for(optional(yes_or_no)("progress", progress)))
        events = read_like(self.known_.reading, data)
        self._warn_of_unused(events)
        change, (as_fitted, _, learned) = Change.of(self.known_, events), self._state()
        if change.rows:
            weights = self._as_fitted().relearn(learned.weights, change, run)
            updates = learned.chosen.get("updates", 0) + 1
            learned = replace(
                learned, weights=weights, chosen=learned.chosen | {"updates": updates}
            )
        self.last_update_ = change.counts(len(events))
        return self.adopt(change.after, learned, as_fitted)

    def _warn_of_unused(self, events: Interactions) -> None:
        if events.weights is not None and not self.uses_weights:
            message = f"{type(self).__name__} does not use the rows' weights"
            warnings.warn(message, NeuralCFWarning, stacklevel=3)

    def settle(
        self, events: Interactions, validation: "Validation | None", run: Run
    ) -> dict[str, Any]:
        """Values for the settings that were left open."""
        return {}

    def learn_from(self, parts: "list[Model]", events: Interactions, run: Run) -> Learned:
        raise SettingError(f"only NeuMF starts from other models, not {type(self).__name__}")

    def known_of(self, events: Interactions) -> Known:
        return Known.of(events, timed=self.uses_time, weighed=self.uses_weights)

    def validate(self, weights: Weights, validation: "Validation", run: Run) -> float:
        return validation.ndcg(
            self.make_scorer(weights, self.known_of(validation.rest)), run.threads
        )
