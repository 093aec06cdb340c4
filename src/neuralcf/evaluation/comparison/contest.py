"""Training each model on the same rows, and giving each the same exam."""

import time
from collections.abc import Callable
from typing import Any

from neuralcf.checks import one_of, whole
from neuralcf.data.interactions import Interactions
from neuralcf.data.reading import read
from neuralcf.data.splits import leave_one_out, split_by_time
from neuralcf.engines.cpu.top_k import top_k
from neuralcf.errors import SettingError
from neuralcf.evaluation import metrics
from neuralcf.evaluation.candidates import Candidates, labelled, one_line
from neuralcf.evaluation.comparison.result import Comparison, Entry
from neuralcf.evaluation.comparison.users import Sample, history_lengths, sample_places
from neuralcf.evaluation.protocols import Exam
from neuralcf.files import FilePath
from neuralcf.models.base import Model
from neuralcf.models.featuring import bare, featured, read_tables
from neuralcf.models.learned import Known
from neuralcf.training.run import Run, console_for, thread_count

USUAL = ("fusion", "neumf", "ials", "ease", "itemknn", "popularity")


def compare(
    data: Any,
    models: Candidates = USUAL,
    *,
    test: Any = None,
    at: Any = None,
    k: int = 10,
    metric: str = "ndcg",
    against: str | None = None,
    negatives: int | FilePath | None = None,
    exclude_seen: bool = True,
    samples: int = 3,
    random_state: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    on_model: Callable[[Comparison], None] | None = None,
    user_features: Any = None,
    item_features: Any = None,
    **fit_options: Any,
) -> Comparison:
    """Train `models` on one split, and measure them as `evaluate` does.

    `models` lists names or models, or maps labels to them. The test rows are each user's newest
    item, or the rows from `at` on, or `test`. Differences in `metric` are paired by user with the
    model `against`, by default the best. The report shows the lists of `samples` users.
    `on_model` gets the comparison so far after each model. Features go to the models that use
    them, and other keywords to every `fit`.
    A model that fails is listed in `failures`; if all do, the first one's error is raised.
    """
    contestants = labelled(models, whole(0)("random_state", random_state))
    k, metric = whole(1)("k", k), one_of(metrics.BY_USER)("metric", metric)
    samples, against = whole(0, 100)("samples", samples), _label(against, list(contestants))
    run = Run(thread_count(threads), console_for(progress))
    train, test, split = _split(read(data), test, at, random_state)
    # Ids without training rows stay out, so that all models rank the same catalogue.
    train = featured(train, read_tables(train.reading, user=user_features, item=item_features))
    known = Known.of(train)
    exam = Exam.set(known, test, negatives, exclude_seen, random_state)
    places, lengths = sample_places(exam, samples, random_state), history_lengths(exam, known)

    def entry_of(model: Model) -> Entry:
        started = time.perf_counter()
        model.fit(
            train if model.uses_features else bare(train),
            threads=run.threads,
            progress=progress,
            **fit_options,
        )
        fit_seconds = time.perf_counter() - started
        # The exam goes first, so that loading compiled code is not timed as recommending.
        evaluation, started = exam.grade(model, k, run.threads), time.perf_counter()
        # The lists that users would get: the exam's may be drawn from sampled negatives.
        lists = top_k(model.scorer_, exam.users, k, run.threads, excluded=exam.excluded).items
        recommend_seconds = time.perf_counter() - started
        return Entry(
            model=model.but(),
            evaluation=evaluation,
            coverage=metrics.coverage(lists, known.n_items, k),
            popularity_bias=metrics.popularity_bias(lists, exam.targets.codes, known.popularity),
            fit_seconds=fit_seconds,
            recommend_seconds=recommend_seconds,
            history=model.history_,
            sample_lists=lists[places],
        )

    entries: dict[str, Entry] = {}
    failures: dict[str, str] = {}
    first_error = None

    def so_far() -> Comparison:
        figure = f"{metric}@{k}"
        ranked = dict(sorted(entries.items(), key=lambda pair: -pair[1].evaluation[figure]))
        lists = {label: entry.sample_lists for label, entry in ranked.items()}
        return Comparison(
            entries=ranked,
            failures=dict(failures),
            metric=figure,
            against=against if against in ranked else next(iter(ranked)),
            split=split,
            protocol=exam.protocol,
            trained_on={"rows": len(train), "users": train.n_users, "items": train.n_items},
            history_lengths=lengths,
            samples=Sample.each_of(places, exam, train, lists),
        )

    for number, (label, model) in enumerate(contestants.items(), 1):
        run.say(f"Training {label} ({number} of {len(contestants)})")
        try:
            entries[label] = entry_of(model.but())  # A copy, so that its weights are let go.
        except Exception as error:  # Whatever broke this model, the others' results stand.
            failures[label] = one_line(error)
            first_error = first_error or (None if entries else error)
            run.say(f"{label} failed: {failures[label]}")
        if on_model and entries:
            on_model(so_far())
    if first_error and not entries:
        raise first_error
    return so_far()


def _label(name: str | None, labels: list[str]) -> str | None:
    if name is None or name in labels:
        return name
    by_lower_case = {label.lower(): label for label in labels}
    return by_lower_case[one_of(list(by_lower_case))("against", name)]


def _split(
    events: Interactions, test: Any, at: Any, random_state: int
) -> tuple[Interactions, Interactions, str]:
    if test is not None and at is not None:
        raise SettingError("give either test rows or a time to split at, not both")
    if test is not None:
        return events, read(test), "the given test rows"
    if at is not None:  # The exam counts the repeats, and scores them or not.
        return *split_by_time(events, at, keep_repeats=True), f"the rows from {at} on"
    held = "each user's newest item" if events.has_order else "a random item of each user"
    return *leave_one_out(events, random_state=random_state), f"{held} (seed {random_state})"
