"""The contract that every model keeps: here, how it learns."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

from neuralcf.arrays import Weights
from neuralcf.checks import fraction, yes_or_no
from neuralcf.data.interactions import Interactions
from neuralcf.data.shards import gather_to_first, shard_of
from neuralcf.data.training_data import FitResult, TrainingData
from neuralcf.errors import NeuralCFWarning, SettingError
from neuralcf.files import FilePath
from neuralcf.models.recommender import Recommender
from neuralcf.training.checkpoints import Checkpoints
from neuralcf.training.crawlers import CRAWLERS, set_crawlers_apart
from neuralcf.training.delta import Delta
from neuralcf.training.feature_tables import (
    Tables,
    as_private_as,
    describe_features,
    featured,
    read_tables,
)
from neuralcf.training.id_checks import check_ids
from neuralcf.training.index import Index
from neuralcf.training.run import Record, Run, running

if TYPE_CHECKING:
    from neuralcf.training.validation import Validation

_ITEMS_A_SHORTLISTED = 20


class Model(Recommender):
    """A subclass lists its settings as fields, learns weights and scores with them."""

    uses_weights: ClassVar[bool] = False
    uses_time: ClassVar[bool] = False
    uses_features: ClassVar[bool] = False
    trains_in_teams: ClassVar[bool] = False
    takes_index: ClassVar[bool] = False

    @abstractmethod
    def learn(self, events: Interactions, run: Run) -> FitResult:
        """Work out the weights, and leave the model itself as it is."""

    def relearn(self, weights: Weights, change: Delta, run: Run) -> Weights:
        """Take in new rows, with no setting left open. A closed form is simply solved again."""
        return self.learn(change.events, run).weights

    def grown(self, weights: Weights, change: Delta) -> Weights:
        """The same weights for more ids, before anything is learned from their rows."""
        raise NotImplementedError

    def settled(self, chosen: dict[str, Any]) -> Self:
        """The model that uses a fit's weights. If the log had crawlers, a stand-in wraps it."""
        from neuralcf.models.trimmed import Trimmed

        model = super().settled(chosen)
        return cast(Self, Trimmed(model)) if CRAWLERS in chosen else model

    def fit(
        self,
        data: Any,
        *,
        user_features: Any = None,
        item_features: Any = None,
        device: str = "cpu",
        threads: int | None = None,
        progress: bool | None = None,
        on_epoch: Callable[[Record, Self], None] | None = None,
        start_from: Any = None,
        checkpoints: FilePath | None = None,
        resume: bool = False,
        distributed: bool = False,
    ) -> Self:
        """Learn from anything that `read` takes, and return the model.

        `user_features` and `item_features` are tables by id, whose ids need no rows in `data`.
        `threads` defaults to all usable cores, and `progress` to showing in a terminal or notebook.
        `on_epoch` gets each epoch's record and a copy of the model as it then stands.
        `start_from` gives NeuMF a trained GMF and MLP, or their files, to fuse and fine-tune.
        `checkpoints` names a folder to save progress in, and `resume` goes on from what is there.
        With `distributed`, each process that torchrun started gives its own part of the rows.
        After Ctrl-C the model is as it was, and `interrupted_` is the best so far, or None.
        """
        from neuralcf.io import read  # Loading and recommending do without it.
        from neuralcf.models.registry import load
        from neuralcf.models.trimmed import apply_change

        def watch(record: Record, weights: Weights) -> None:
            if on_epoch:
                learned = crawlers.add_to(FitResult(weights))
                on_epoch(record, self.but().adopt(self.known_of(events), learned))

        def keep(model: Model, learned: FitResult) -> None:
            if run.group.size == 1:  # A member knows only its own users' histories.
                learned = crawlers.add_to(learned)
                self.interrupted_ = model.but().adopt(model.known_of(events), learned)

        if resume and checkpoints is None:
            raise SettingError("resume needs the folder of checkpoints to resume from")
        if yes_or_no("distributed", distributed) and not self.trains_in_teams:
            raise SettingError(f"{type(self).__name__} trains in one process: try --model neumf")
        given = start_from if isinstance(start_from, list | tuple) else filter(None, [start_from])
        parts = [part if isinstance(part, Model) else load(part) for part in given]
        model = self.but()
        self.interrupted_: Model | None = None
        with running(device, threads, progress, distributed) as run:
            events, data = shard_of(read(data), run.group), None  # Others' rows are let go.
            self._check_uses(events, user_features is not None or item_features is not None)
            tables = read_tables(events.reading, user=user_features, item=item_features)
            reading = as_private_as(events.reading, tables, *(one.known_.reading for one in parts))
            events = featured(replace(events, reading=reading), tables)
            for line in describe_features(events, tables):
                run.say(line)
            events, crawlers = set_crawlers_apart(events, run)
            run = replace(run, watch=watch, keep=keep)
            if checkpoints is not None:
                job = (
                    type(self).__name__,
                    model.saved_settings(),
                    parts,
                    run.threads,
                    bool(run.device),
                )
                saver = Checkpoints(checkpoints, resume, events, run.group, *job)
                run = replace(run, checkpoints=saver)
            rows = crawlers.trim_rows(events)
            learned = model.learn_from(parts, rows, run) if parts else model.learn(rows, run)
            learned = crawlers.add_to(learned)
            known = self.known_of(gather_to_first(events, run.group))
        if tables:
            change = Delta.of(known, Interactions.empty(), tables)
            model = model.settled(learned.chosen)
            known, learned = apply_change(model, learned, change, tables, run)
        with self._lock():
            self.interrupted_ = None
            self._files = {}  # A new fit is meant to replace whatever a file holds.
            return self.adopt(known, learned)

    def partial_fit(
        self,
        data: Any = None,
        *,
        user_features: Any = None,
        item_features: Any = None,
        force: bool = False,
        device: str = "cpu",
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Learn new rows, users, items and features on top of the old ones, and return the model.

        Rows that it has had are skipped. A file or table is read as the first one was, with the
        same filters. Rows that look wrong, such as another shop's, are refused unless `force` is
        set. A model that is not trained yet is fitted. Threads that update one model take turns.
        """
        from neuralcf.io.saved_schema import read_new_rows

        how: dict[str, Any] = {"device": device, "threads": threads, "progress": progress}
        sides = {"user": user_features, "item": item_features}
        with self._lock():
            if "_fitted" not in vars(self):
                return self.fit(
                    data, user_features=user_features, item_features=item_features, **how
                )
            known = self.known_
            tables = read_tables(known.reading, **sides)
            if data is None and tables:
                events = Interactions.empty()
            else:
                events = read_new_rows(known.reading, data, known.n_users)
            self._check_uses(events, bool(tables))
            if not yes_or_no("force", force):
                check_ids(known, events)
            with running(**how) as run:
                change = Delta.of(known, events, tables, self.uses_weights)
                if change.rows or tables:
                    self._apply(change, tables, run)
            self.last_update_ = change.counts(len(events))
        return self

    def _apply(self, change: Delta, tables: Tables, run: Run) -> None:
        from neuralcf.models.trimmed import apply_change

        as_fitted, _, learned = self._state()
        if change.rows:
            chosen = learned.chosen | {"updates": learned.chosen.get("updates", 0) + 1}
            learned = replace(learned, chosen=chosen)
        known, learned = apply_change(self._as_fitted(), learned, change, tables, run)
        if index := self._current().index:
            index = as_fitted.settled(learned.chosen)._new_index(learned, known, index.target, run)
        self.adopt(known, learned, as_fitted, index)

    def build_index(
        self, recall: float = 0.95, *, threads: int | None = None, progress: bool | None = None
    ) -> Self:
        """From now on, rank a shortlist for each user and not every item. Returns the model.

        The shortlist is made long enough to hold `recall` of the exact top 10, and `index_` has
        the share that was measured. The index is saved with the model, and updates build it anew.
        """
        self._current()
        if not self.takes_index:
            name = type(self).__name__
            raise SettingError(
                f"{name} is quick on a large catalogue as it is: an index is for models that score "
                "every item, such as NeuMF and IALS"
            )
        with self._lock(), running("cpu", threads, progress) as run:
            as_fitted, known, learned = self._state()
            index = self._as_fitted()._new_index(learned, known, fraction("recall", recall), run)
            if _ITEMS_A_SHORTLISTED * index.shortlist > known.n_items:
                message = (
                    f"a shortlist of {index.shortlist:,} saves little or no time among "
                    f"{known.n_items:,} items: drop the index, or ask for a lower recall"
                )
                warnings.warn(message, NeuralCFWarning, stacklevel=2)
            return self.adopt(known, learned, as_fitted, index)

    def drop_index(self) -> Self:
        with self._lock():
            as_fitted, known, learned = self._state()
            return self.adopt(known, learned, as_fitted)

    def _new_index(self, learned: FitResult, known: TrainingData, recall: float, run: Run) -> Index:
        return Index.build(self.make_scorer(learned.weights, known), known, recall, run)

    def _check_uses(self, events: Interactions, has_tables: bool) -> None:
        name = type(self).__name__
        if (has_tables or events.features or events.context) and not self.uses_features:
            raise SettingError(
                f"{name} cannot use features or context: Fusion, NeuMF, GMF, MLP, MF and the "
                "factorisation machines can"
            )
        if events.weights is not None and not self.uses_weights:
            warnings.warn(f"{name} does not use the rows' weights", NeuralCFWarning, stacklevel=3)

    def settle(
        self, events: Interactions, validation: "Validation | None", run: Run
    ) -> dict[str, Any]:
        """Values for the settings that were left open."""
        return {}

    def learn_from(self, parts: "list[Model]", events: Interactions, run: Run) -> FitResult:
        raise SettingError(f"only NeuMF starts from other models, not {type(self).__name__}")

    def known_of(self, events: Interactions) -> TrainingData:
        return TrainingData.of(events, timed=self.uses_time, weighed=self.uses_weights)

    def validate(self, weights: Weights, validation: "Validation", run: Run) -> float:
        return validation.ndcg(self.make_scorer(weights, self.known_of(validation.rest)), run)
