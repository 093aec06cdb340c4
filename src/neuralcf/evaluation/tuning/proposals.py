"""Asking Optuna which settings to try next, and when to prune a trial.

An in-memory study is rebuilt from the journal for each trial. So the journal is the only state, and
a search that is stopped in any way leaves no trial half done.
"""

import logging
from typing import Any

import numpy as np

from neuralcf.evaluation.tuning.journal import Journal, Trial
from neuralcf.evaluation.tuning.spaces import Space
from neuralcf.extras import import_extra
from neuralcf.training.search import Range

_RANDOM_TRIALS = 6
_TRIALS_BEFORE_PRUNING = 3
_EPOCHS_BEFORE_PRUNING = 3  # At first a network learns only popularity.
_MAX_DRAWS = 200


def import_optuna() -> Any:
    """Return the `optuna` module, or raise an error that names the extra to install."""
    return import_extra("optuna", "tune")


class Proposal:
    """The settings of one running trial. An empty space gives none, which means the defaults."""

    def __init__(self, space: Space, trial: Any) -> None:
        self.trial = trial
        self.point = dict(trial.params)
        self.curve: list[float] = []
        self.settings = {
            name: one.rounded(self.point[name]) if isinstance(one, Range) else one[self.point[name]]
            for name, one in space.items()
        }

    def should_prune(self, ndcg: float) -> bool:
        """Report an epoch's NDCG. True if the best so far is under the complete trials' median."""
        self.curve.append(ndcg)
        self.trial.report(ndcg, len(self.curve))
        return bool(self.trial.should_prune())


def propose(space: Space, journal: Journal, random_state: int) -> Proposal | None:
    """Return settings that no trial has had, or None if none can be found."""
    optuna = import_optuna()
    kinds = optuna.distributions
    distributions = {
        name: kinds.FloatDistribution(one.low, one.high, log=one.log)
        if isinstance(one, Range)
        else kinds.IntDistribution(0, len(one) - 1)
        for name, one in space.items()
    }
    seed = int(np.random.default_rng([random_state, len(journal.trials)]).integers(2**32))
    study = _quiet_study(
        sampler=optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=_RANDOM_TRIALS, multivariate=False
        ),
        pruner=optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, _EPOCHS_BEFORE_PRUNING),
    )
    study.add_trials(_for_optuna(trial, distributions) for trial in journal.trials)
    at_random = optuna.samplers.RandomSampler(seed)
    for _ in range(_MAX_DRAWS):
        proposal = Proposal(space, study.ask(distributions))
        if not journal.has_tried(proposal.settings):
            return proposal
        study.sampler = at_random  # Fits are repeatable, so a second try would tell nothing.
    return None


def _quiet_study(**options: Any) -> Any:
    """Create a study without Optuna's log line, and leave the level of its logger as it was."""
    logger = logging.getLogger("optuna")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        return import_optuna().create_study(direction="maximize", **options)
    finally:
        logger.setLevel(level)


def _for_optuna(trial: Trial, distributions: dict[str, Any]) -> Any:
    """Return a finished trial as Optuna records it.

    A failure counts as pruned, since the sampler avoids pruned points but ignores failed ones.
    """
    trials = import_optuna().trial
    return trials.create_trial(
        state=trials.TrialState["COMPLETE" if trial.state == "complete" else "PRUNED"],
        value=trial.validation,
        params=trial.point,
        distributions={name: distributions[name] for name in trial.point},
        intermediate_values={} if trial.error else dict(enumerate(trial.curve, 1)),
    )
