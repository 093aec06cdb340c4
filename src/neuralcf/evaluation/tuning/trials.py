"""Running trials: each is a fit without the validation rows, and then an exam on them."""

import time
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from neuralcf.data.interactions import Interactions
from neuralcf.data.splits import newest_pairs
from neuralcf.data.training_data import TrainingData
from neuralcf.errors import DataError, NeuralCFError, NeuralCFWarning
from neuralcf.evaluation.candidates import one_line
from neuralcf.evaluation.protocols import Evaluator
from neuralcf.evaluation.tuning.journal import Journal, Trial
from neuralcf.evaluation.tuning.proposals import Proposal
from neuralcf.evaluation.tuning.spaces import changed
from neuralcf.models.base import Model, saved_settings, state_of
from neuralcf.training.run import Record
from neuralcf.training.validation import some_users


class OutOfTimeError(Exception):
    """The budget ran out within a trial."""


class _PrunedError(Exception):
    pass


def validation_split(events: Interactions, random_state: int) -> tuple[Interactions, Evaluator]:
    """The rows that trials learn from, and an exam on some users' newest items."""
    random = np.random.default_rng([random_state, *b"tune"])
    held = some_users(events, newest_pairs(events, random), random)
    if not held.any():
        raise DataError("no user has two different items, so there is nothing to validate on")
    rest = events.select(~held)
    return rest, Evaluator.prepare(TrainingData.of(rest), events.select(held))


@dataclass(frozen=True)
class Bench:
    """What all the trials of a search share."""

    model: Model
    rows: Interactions
    exam: Evaluator
    k: int
    metric: str
    deadline: float
    threads: int
    fit_options: dict[str, Any]

    def run(self, proposal: Proposal, journal: Journal) -> None:
        """Add the trial to the journal. If the defaults fail, there is nothing to build on."""
        started, figure, why = time.monotonic(), None, None
        try:
            model = self._fitted(changed(self.model, journal.settled, proposal.settings), proposal)
            figure, state = self.exam.evaluate(model, self.k, self.threads)[self.metric], "complete"
            journal.settled = journal.settled or saved_settings(state_of(model).resolved.settings)
        except _PrunedError:
            state = "pruned"
        except (NeuralCFError, MemoryError) as error:
            if not journal.trials:
                raise
            state, why = "failed", one_line(error)
        number, seconds = len(journal.trials) + 1, time.monotonic() - started
        tried = proposal.settings, proposal.point, proposal.curve
        journal.add(Trial(number, state, figure, seconds, *tried, why))

    def _fitted(self, model: Model, proposal: Proposal) -> Model:
        def on_epoch(record: Record, so_far: Model) -> None:
            if callers := self.fit_options.get("on_epoch"):
                callers(record, so_far)
            if record["validation"] is not None and proposal.is_hopeless_after(
                record["validation"]
            ):
                raise _PrunedError
            if time.monotonic() >= self.deadline:
                raise OutOfTimeError

        options: dict[str, Any] = self.fit_options | {"on_epoch": on_epoch}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NeuralCFWarning)  # The last fit gives each one, once.
            return model.fit(self.rows, threads=self.threads, progress=False, **options)
