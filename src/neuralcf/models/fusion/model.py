"""NCF's interaction layers over the scores of pre-trained parts."""

import time
from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

import numpy as np

from neuralcf.arrays import Array, Floats, Weights
from neuralcf.checks import one_of, refuse, several, whole
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.fusion.features import FeatureBuilder
from neuralcf.engines.cpu.sampling import new_key
from neuralcf.engines.logistic import fit_logistic
from neuralcf.engines.scorer import Scorer
from neuralcf.errors import SettingError
from neuralcf.extras import import_extra
from neuralcf.models.base import Model, algorithm_of
from neuralcf.models.fusion import parts as part_models
from neuralcf.models.fusion.head import HeadSearch, choose_parts, plain_blend
from neuralcf.models.fusion.holdout import Question, hold_out, questions_of
from neuralcf.models.fusion.parts import Trained
from neuralcf.models.fusion.scoring import evidence_of, fusion_scorer, heads_in, is_shortlisted
from neuralcf.models.fusion.signals import repeats_of, signals_of
from neuralcf.models.fusion.sizing import sized, usual_parts
from neuralcf.models.settings import Setting
from neuralcf.persistence.archive import prefixed, under
from neuralcf.persistence.layout import require, require_floats
from neuralcf.text import table
from neuralcf.training.algorithm import Algorithm, FitResult
from neuralcf.training.delta import Delta
from neuralcf.training.run import Run
from neuralcf.training.validation import Validation

if TYPE_CHECKING:
    import pandas as pd

Parts: TypeAlias = Sequence[str] | dict[str, dict[str, Any]]


def _check_parts(name: str, value: Any) -> Any:
    """Names, or a mapping from each name to that part's own settings."""
    names = several(one_of(list(part_models.USUAL)))(name, value)
    if not isinstance(value, dict):
        return names
    if tuple(value) != names or not all(isinstance(settings, dict) for settings in value.values()):
        refuse(name, value, "names, or a dict from lower-case names to dicts of settings")
    return value


class Fusion(Model):
    """The default model. It trains several parts, and learns on held-out rows how to weigh them.

    `parts` names them by hand, or maps each name to settings; then none is dropped. With times,
    `horizon` aims it at each user's `"next"` row, at the `"period"` to come, or at `"both"`.
    """

    parts: (
        Annotated[
            Parts,
            Setting(
                f"What Fusion is made of, some of: {', '.join(part_models.USUAL)}.", _check_parts
            ),
        ]
        | None
    ) = None
    horizon: Annotated[
        Literal["both", "next", "period"], Setting("What Fusion aims at, where there are times.")
    ] = "both"
    shortlist: (
        Annotated[
            int,
            Setting(
                "Score this many candidates a user, if there are 20 times as many items.", whole(10)
            ),
        ]
        | None
    ) = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        self._algorithm()._models(self.parts)

    def _algorithm(self) -> "FusionAlgorithm":
        return FusionAlgorithm(self)

    @property
    def contributions_(self) -> "pd.DataFrame":
        """Validation NDCG@10 of each part `alone` and of the rest `without` it, and its `gain`.

        The gain is how much the loss rises without the part. `kept` says whether it is in use.
        """
        import pandas as pd

        columns = ["part", "alone", "without", "gain", "kept"]
        return pd.DataFrame(self.chosen_["contributions"], columns=columns)


class FusionAlgorithm(Algorithm[Fusion]):
    uses_weights = uses_time = uses_features = True

    def fit(self, events: Interactions, run: Run) -> FitResult:
        random = self.generator("Fusion")
        held = hold_out(events, self.settings.horizon, random)
        marks = np.any(list(held.values()), axis=0)
        validation = Validation.cut_from(events, random, marks, timed=True)
        questions = questions_of(events, validation.rest, held, random) if validation else {}
        trained, signals = {}, signals_of(events)
        for name, model in self._first_models(events).items():
            started, checked = time.perf_counter(), validation if questions else None
            trained[name] = part_models.train(name, model, events, checked, run.in_brief())
            run.say(f"Fusion: trained {name} in {time.perf_counter() - started:.1f} s")
            blend = self._blend(trained, signals, self.training_data(events))
            run.keep(self, blend)
        if not (validation and questions):
            run.say("Fusion: too few users to learn from, so the parts count equally")
            return blend

        heads, figure, report = self._learn_heads(trained, questions, validation.rest, run)
        run.say(f"Fusion: NDCG@10 on the held-out rows is {figure:.4f}")
        run.say(table(list(report[0]), [list(row.values()) for row in report]))
        run.say("(NDCG@10 of a part alone, and of the rest without it; the loss that it saves)")
        run.say("Fusion: bringing the parts up to date with the held-out rows")
        trained = {row["part"]: trained[row["part"]] for row in report if row["kept"]}
        for name in trained:  # Each trainer's memory is let go before the next part needs more.
            trained[name] = trained[name].finished()
        weights, chosen = _joined(trained)
        heads |= repeats_of(events) if "repeats" in heads else {}
        chosen |= {"validation": figure, "contributions": report}
        return FitResult(weights | signals | heads, blend.history, chosen)

    def _blend(
        self, trained: dict[str, Trained], signals: Weights, data: TrainingData
    ) -> FitResult:
        """The parts as they are, counting equally."""
        weights, chosen = _joined(trained)
        scores = sum(part_models.score_count(n, p.model, data) for n, p in trained.items())
        is_score = np.arange(scores + sum(map(len, signals.values()))) < scores
        head = prefixed("next", plain_blend(is_score, self.generator("blend")))
        history = [record for part in trained.values() for record in part.history]
        chosen |= {"validation": None, "contributions": []}
        return FitResult(weights | signals | head, history, chosen)

    def _learn_heads(
        self,
        trained: dict[str, Trained],
        questions: dict[str, Question],
        rest: Interactions,
        run: Run,
    ) -> tuple[Weights, float, list[dict[str, Any]]]:
        """Returns their weights, their NDCG on the held-out rows, and a report on each part."""
        repeating = any(question.repeating for question in questions.values())
        heads = repeats_of(rest) if repeating else {}
        (weights, chosen), signals = _joined(trained), signals_of(rest)
        data, random = self.training_data(rest), self.generator("heads")
        evidence, owners = self.with_chosen(chosen)._evidence(weights | signals | heads, data)
        searches = {
            name: HeadSearch.over(evidence, owners, name, question, new_key(random), run)
            for name, question in questions.items()
        }
        needed = (
            list(trained)
            if self.settings.parts
            else ["features", *["itemknn"] * bool(evidence.candidate_generator)]
        )
        figure, report = choose_parts(searches.values(), list(trained), needed)
        for name, search in searches.items():
            heads |= prefixed(name, search.fit([row["part"] for row in report if row["kept"]]))
        if len(searches) > 1:
            there, returned = rest.seen.lengths > 0, questions["period"].answered
            heads["returning"] = fit_logistic(signals["user_signals"][:, there], returned[there])
        return heads, figure, report

    def _first_models(self, events: Interactions) -> dict[str, Algorithm[Any]]:
        settings = _settings_of(self.settings.parts or usual_parts(events))
        if events.features:
            import_extra("torch", "torch")  # Now, and not after the other parts have trained.
            settings.setdefault("features", {})
        elif "features" in settings:
            raise SettingError('the part "features" needs features of users, items or context')
        is_large = is_shortlisted(self.settings.shortlist, events.n_items)
        usual = {
            name: sized(algorithm_of(part_models.USUAL[name]), events, is_large)
            for name in settings
        }
        return self._models({name: usual[name] | own for name, own in settings.items()})

    def _models(self, parts: Parts | None) -> dict[str, Algorithm[Any]]:
        return {
            name: algorithm_of(part_models.USUAL[name]).with_settings(
                **{"random_state": self.settings.random_state} | own
            )
            for name, own in _settings_of(parts).items()
        }

    def update(self, weights: Weights, delta: Delta, run: Run) -> Weights:
        """The parts and the signals take in the new rows. The heads stay as they are."""
        weights = self._renewed(weights, delta, partial(part_models.update, run=run))
        return weights | repeats_of(delta.events) if "repeats" in weights else weights

    def grow(self, weights: Weights, delta: Delta) -> Weights:
        return self._renewed(weights, delta, lambda _, model, *given: model.grow(*given))

    def _renewed(self, weights: Weights, delta: Delta, renew: Callable[..., Weights]) -> Weights:
        weights = weights | signals_of(delta.events)
        for name, model in self._models(self.settings.parts).items():
            part = renew(name, model, under(name, weights), part_models.change_for(name, delta))
            weights = {key: one for key, one in weights.items() if not key.startswith(f"{name}.")}
            weights |= prefixed(name, part)
        return weights

    def scorer(self, weights: Weights, data: TrainingData) -> Scorer:
        return fusion_scorer(self._evidence(weights, data)[0], weights, data)

    def _evidence(self, weights: Weights, data: TrainingData) -> tuple[FeatureBuilder, Array]:
        return evidence_of(
            self._models(self.settings.parts), self.settings.shortlist, weights, data
        )

    def _with_vectors(self, data: TrainingData) -> list[str]:
        """The parts that have any, the most telling first."""
        order = [*["features"] * ("item" in data.features), "ials", "mf", "history"]
        return [name for name in order if name in _settings_of(self.settings.parts)]

    def embeddings_show_similarity(self, data: TrainingData) -> bool:
        return bool(self._with_vectors(data))

    def embeddings(self, weights: Weights, data: TrainingData, side: str) -> Floats:
        for name in self._with_vectors(data):
            return self._models(self.settings.parts)[name].embeddings(
                under(name, weights), data, side
            )
        return super().embeddings(weights, data, side)

    def check(self, weights: Weights, data: TrainingData) -> None:
        require(self.settings.parts and heads_in(weights), "the list of parts and heads")
        models = self._models(self.settings.parts)
        for name, model in models.items():
            model.check(under(name, weights), part_models.known_to(name, data))
        users, items = len(weights["user_signals"]), len(weights["item_signals"])
        require(users >= 2, "user_signals")
        shapes: dict[str, tuple[int, ...]]
        shapes = {"user_signals": (users, data.n_users), "item_signals": (items, data.n_items)}
        shapes |= {"returning": (users + 1,)} if len(heads_in(weights)) > 1 else {}
        shapes |= {"repeats": data.seen.indices.shape} if "repeats" in weights else {}
        require_floats(weights, shapes.items())
        width = users + items + ("repeats" in weights) * (1 + bool(data.times))
        width += sum(part_models.score_count(*part, data) for part in models.items())
        for head in (under(name, weights) for name in heads_in(weights)):
            hidden = len(head["hidden1_bias"])
            shapes = {"hidden1_weight": (width, hidden), "hidden1_bias": (hidden,)}
            shapes |= {"output_weight": (width + hidden,), "output_bias": (1,)}
            require_floats(head, shapes.items())


def _settings_of(parts: Parts | None) -> dict[str, dict[str, Any]]:
    return dict(parts) if isinstance(parts, dict) else {name: {} for name in parts or ()}


def _joined(trained: dict[str, Trained]) -> tuple[Weights, dict[str, Any]]:
    """The parts' weights under their names, and their settings."""
    weights = [prefixed(name, part.weights) for name, part in trained.items()]
    settings = {name: part.model.settings.get_params() for name, part in trained.items()}
    return dict(ChainMap(*weights)), {"parts": settings}
