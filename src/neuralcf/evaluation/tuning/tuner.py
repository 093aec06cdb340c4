"""The search: the defaults, Optuna's proposals until the budget ends, and a last fit."""

import math
import re
import time
import warnings
from collections.abc import Collection, Mapping
from typing import Any

from neuralcf import __version__
from neuralcf.checks import one_of, optional, real, refuse, whole, yes_or_no
from neuralcf.errors import NeuralCFWarning
from neuralcf.evaluation.candidates import Candidate, untrained
from neuralcf.evaluation.metrics import BY_USER
from neuralcf.evaluation.tuning.journal import Journal
from neuralcf.evaluation.tuning.proposals import import_optuna, propose
from neuralcf.evaluation.tuning.result import Tuning, best_first, spelled
from neuralcf.evaluation.tuning.spaces import changed, space_of
from neuralcf.evaluation.tuning.trials import Bench, OutOfTimeError, validation_split
from neuralcf.files import FilePath
from neuralcf.io import read
from neuralcf.models.base import clone, saved_settings
from neuralcf.training.feature_tables import featured, read_tables
from neuralcf.training.run import Run, console_for, thread_count

_USUAL_BUDGET = "10m"
_TIME = re.compile(r"(\d*\.?\d+) ?([smh]?)")
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}


def tune(
    data: Any,
    model: Candidate = "fusion",
    *,
    budget: float | str | None = None,
    trials: int | None = None,
    fixed: Mapping[str, Any] | None = None,
    k: int = 10,
    metric: str = "ndcg",
    journal: FilePath | None = None,
    resume: bool = False,
    random_state: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    **fit_options: Any,
) -> Tuning:
    """Search a model's settings on validation rows cut from `data`, and train the best on all.

    The search ends after `budget`, in seconds or as "90s", "10m" or "2h", or once there are
    `trials` in all; with neither, after ten minutes. The settings in `fixed` are not searched, nor
    are those in which `model` differs from the defaults. Each finished trial is saved in the file
    `journal`, and `resume` goes on from there. Other keywords go to every `fit`.
    """
    import_optuna()
    if not isinstance(fixed := fixed or {}, Mapping):
        refuse("fixed", fixed, 'a dict such as {"factors": 8}')
    base = clone(untrained(model, whole(0)("random_state", random_state)), **fixed)
    defaults = type(base)().get_params()
    kept = {*fixed, *(name for name, value in base.get_params().items() if value != defaults[name])}
    most = optional(whole(1))("trials", trials) or math.inf
    seconds = math.inf if budget is None and trials else _seconds(budget)
    metric = f"{one_of(BY_USER)('metric', metric)}@{whole(1)('k', k)}"
    run = Run(thread_count(threads), console_for(progress))
    events = read(data)
    sides = {side: fit_options.get(f"{side}_features") for side in ("user", "item")}
    job = {
        "release": __version__,
        "rows": featured(events, read_tables(events.reading, **sides)).digest(),
        "model": type(base).__name__,
        "seed": int(random_state),
        "fixed settings": [saved_settings(base), sorted(kept)],
        "metric": metric,
        "options": sorted(
            name
            for name, value in fit_options.items()
            if value is not None and name not in ("device", "on_epoch")
        ),
    }
    log = Journal(journal, yes_or_no("resume", resume), job)
    if resume:
        run.say(f"Resuming after trial {len(log.trials)}" if log.trials else "No trial to resume")
    rest, exam = validation_split(events, random_state)
    bench = Bench(base, rest, exam, k, metric, time.monotonic() + seconds, run.threads, fit_options)
    _search(bench, log, kept, most, random_state, run)
    if not log.trials:
        message = "the budget ended before the first trial did, so the defaults stand: allow more"
        warnings.warn(message, NeuralCFWarning, stacklevel=2)
    best = changed(base, log.settled, best_first(log.trials)[0].settings) if log.trials else base
    run.say("Training with the best settings on all rows")
    best.fit(events, threads=run.threads, progress=progress, **fit_options)
    return Tuning(best, log.trials, metric, exam.counts["users"])


def _search(
    bench: Bench, log: Journal, kept: Collection[str], most: float, random_state: int, run: Run
) -> None:
    while len(log.trials) < most and time.monotonic() < bench.deadline:
        space = space_of(bench.model, log.settled, kept) if log.trials else {}
        if (proposal := propose(space, log, random_state)) is None:
            run.say(f"{type(bench.model).__name__} has no other settings to try")
            return
        try:
            bench.run(proposal, log)
        except OutOfTimeError:
            run.say(f"The budget ended within trial {len(log.trials) + 1}")
            return
        trial, best = log.trials[-1], best_first(log.trials)[0]
        outcome = trial.state if trial.validation is None else f"{trial.validation:.4f}"
        figures = f"{outcome:6}  best {best.validation:.4f}  {trial.seconds:.1f} s"
        why = f": {trial.error}" if trial.error else ""
        run.say(f"Trial {trial.number}: {figures}  {spelled(trial.settings)}{why}")


def _seconds(budget: float | str | None) -> float:
    budget = _USUAL_BUDGET if budget is None else budget
    if isinstance(budget, str) and (found := _TIME.fullmatch(budget.lower())):
        return float(found[1]) * _UNITS[found[2]]
    return real("of seconds, or a time such as 90s or 10m", lambda n: n >= 0)("budget", budget)
