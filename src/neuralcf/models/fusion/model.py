"""NCF's interaction layers over the scores of pre-trained parts."""

import time
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from neuralcf.archive import prefixed, under
from neuralcf.arrays import Array, Weights, popularity
from neuralcf.data.interactions import Interactions
from neuralcf.engines.cpu.evidence import Evidence, Shortlister
from neuralcf.engines.cpu.fusion import Expert, FusionScorer
from neuralcf.engines.cpu.sampling import new_key
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.scorer import Scorer
from neuralcf.models import file_format
from neuralcf.models.base import Model
from neuralcf.models.file_format import require, require_floats
from neuralcf.models.fusion import parts as part_models
from neuralcf.models.fusion.head import HeadSearch, choose_parts, plain_blend
from neuralcf.models.fusion.holdout import Question, hold_out, questions_of
from neuralcf.models.fusion.parts import Trained
from neuralcf.models.fusion.signals import (
    fit_logistic,
    logistic,
    repeat_scorers,
    repeats_of,
    signals_of,
)
from neuralcf.models.learned import Known, Learned
from neuralcf.text import table
from neuralcf.training.run import Run
from neuralcf.training.validation import Validation

if TYPE_CHECKING:
    import pandas as pd

Parts: TypeAlias = Sequence[str] | dict[str, dict[str, Any]]

_NEGLIGIBLE = 1e-3
_CATALOGUE_A_SHORTLIST = 20
# The period's probabilities are flatter than the next row's, and need this to be heard at all.
_PERIOD_ODDS = 4.0


class Fusion(Model):
    """The default model. It trains several parts, and learns on held-out rows how to weigh them.

    `parts` names them by hand, or maps each name to settings; then none is dropped. With times,
    `horizon` aims it at each user's `"next"` row, at the `"period"` to come, or at `"both"`.
    """

    uses_weights = True
    uses_time = True

    parts: Parts | None = None
    horizon: str = "both"
    shortlist: int | None = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        self._models(self.parts)

    @property
    def contributions_(self) -> "pd.DataFrame":
        """Validation NDCG@10 of each part `alone` and of the rest `without` it, and its `gain`.

        The gain is how much the loss rises without the part. `kept` says whether it is in use.
        """
        import pandas as pd

        columns = ["part", "alone", "without", "gain", "kept"]
        return pd.DataFrame(self.chosen_["contributions"], columns=columns)

    def learn(self, events: Interactions, run: Run) -> Learned:
        random = self.generator("Fusion")
        held = hold_out(events, self.horizon, random)
        validation = Validation.cut_from(events, random, np.any(list(held.values()), axis=0))
        questions = questions_of(events, validation.rest, held, random) if validation else {}
        trained, signals = {}, signals_of(events)
        for name, model in self._first_models(events).items():
            started, checked = time.perf_counter(), validation if questions else None
            trained[name] = part_models.train(name, model, events, checked, run.in_brief())
            run.say(f"Fusion: trained {name} in {time.perf_counter() - started:.1f} s")
            blend = self._blend(trained, signals, self.known_of(events))
            run.keep(self, blend)
        if not (validation and questions):
            run.say("Fusion: too few users to learn from, so the parts count equally")
            return blend

        heads, figure, report = self._learn_heads(trained, questions, validation.rest, run)
        run.say(f"Fusion: NDCG@10 on the held-out rows is {figure:.4f}")
        run.say(table(list(report[0]), [list(row.values()) for row in report]))
        run.say("Fusion: bringing the parts up to date with the held-out rows")
        kept = {row["part"]: trained[row["part"]] for row in report if row["kept"]}
        weights, chosen = _joined({n: replace(p, weights=p.finish()) for n, p in kept.items()})
        heads |= repeats_of(events) if "repeats" in heads else {}
        chosen |= {"validation": figure, "contributions": report}
        return Learned(weights | signals | heads, blend.history, chosen)

    def _blend(self, trained: dict[str, Trained], signals: Weights, known: Known) -> Learned:
        """The parts as they are, counting equally."""
        weights, chosen = _joined(trained)
        scores = sum(part_models.score_count(n, p.model, known) for n, p in trained.items())
        is_score = np.arange(scores + sum(map(len, signals.values()))) < scores
        head = prefixed("next", plain_blend(is_score, self.generator("blend")))
        history = [record for part in trained.values() for record in part.history]
        chosen |= {"validation": None, "contributions": []}
        return Learned(weights | signals | head, history, chosen)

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
        known, random = self.known_of(rest), self.generator("heads")
        evidence, owners = self.settled(chosen)._evidence(weights | signals | heads, known)
        searches = {
            name: HeadSearch.over(evidence, owners, name, question, new_key(random), run)
            for name, question in questions.items()
        }
        needed = list(trained) if self.parts else ["itemknn"] * bool(evidence.shortlister)
        figure, report = choose_parts(searches.values(), list(trained), needed)
        for name, search in searches.items():
            heads |= prefixed(name, search.fit([row["part"] for row in report if row["kept"]]))
        if len(searches) > 1:
            there, returned = rest.seen.lengths > 0, questions["period"].answered
            heads["returning"] = fit_logistic(signals["user_signals"][:, there], returned[there])
        return heads, figure, report

    def _first_models(self, events: Interactions) -> dict[str, Model]:
        usual = ["ease", "itemknn", *["nearby"] * events.has_order, "ials", "mf", "history"]
        settings = _settings_of(self.parts or usual)
        if "itemknn" in settings and self._is_shortlisted(events.n_items):
            settings["itemknn"] = part_models.FOR_SHORTLISTS | settings["itemknn"]
        return self._models(settings)

    def _models(self, parts: Parts | None) -> dict[str, Model]:
        return {
            name: part_models.USUAL[name].but(**{"random_state": self.random_state} | own)
            for name, own in _settings_of(parts).items()
        }

    def _is_shortlisted(self, n_items: int) -> bool:
        return self.shortlist is not None and n_items > _CATALOGUE_A_SHORTLIST * self.shortlist

    def _evidence(self, weights: Weights, known: Known) -> tuple[Evidence, Array]:
        """What the head is told, and which part each feature comes from."""
        timeline, histories = known.timeline, [Sparse.of_ones(known.seen)]
        for decay in part_models.RECENT_DECAYS if known.times else ():
            histories.append(Sparse(timeline.lists, timeline.recency(decay)).above(_NEGLIGIBLE))
        scorers = {
            name: part_models.scorers_of(name, model, under(name, weights), known, histories)
            for name, model in self._models(self.parts).items()
        }
        shortlister = None
        if "itemknn" in scorers and self.shortlist and self._is_shortlisted(known.n_items):
            # With times, what is recent counts for more, and the old is not forgotten.
            voters = Sparse(
                timeline.lists, timeline.recency(part_models.RECENT_DECAYS[-1]) + np.float32(0.1)
            )
            similar = file_format.unpack_sparse("itemknn.similar", weights)
            popular = np.argsort(-popularity(known.seen, known.n_items), kind="stable")
            shortlister = Shortlister(voters, similar, known.seen, popular, self.shortlist)
        evidence = Evidence(
            scores=[scorer for several in scorers.values() for scorer in several],
            pair_signals=repeat_scorers(weights["repeats"], known) if "repeats" in weights else [],
            item_signals=weights["item_signals"],
            user_signals=weights["user_signals"],
            shortlister=shortlister,
        )
        owners = [name for name, several in scorers.items() for _ in several]
        return evidence, np.array(owners + [""] * (evidence.width - len(owners)))

    def make_scorer(self, weights: Weights, known: Known) -> Scorer:
        shares = {name: np.ones(known.n_users, np.float32) for name in _heads_in(weights)}
        if len(shares) > 1:
            chances = logistic(weights["returning"], weights["user_signals"])
            shares["period"] *= _PERIOD_ODDS * chances / chances.mean()
        experts = [
            Expert.of(under(name, weights), share, name == "period" or "repeats" not in weights)
            for name, share in shares.items()
        ]
        return FusionScorer(self._evidence(weights, known)[0], experts, known.seen)

    def check_weights(self, weights: Weights, known: Known) -> None:
        require(self.parts and _heads_in(weights), "the list of parts and heads")
        for name, model in self._models(self.parts).items():
            model.check_weights(under(name, weights), known)
        users, items = len(weights["user_signals"]), len(weights["item_signals"])
        shapes: dict[str, tuple[int, ...]]
        shapes = {"user_signals": (users, known.n_users), "item_signals": (items, known.n_items)}
        shapes |= {"returning": (users + 1,)} if len(_heads_in(weights)) > 1 else {}
        shapes |= {"repeats": known.seen.codes.shape} if "repeats" in weights else {}
        require_floats(weights, shapes.items())
        width = self._evidence(weights, known)[0].width
        for head in (under(name, weights) for name in _heads_in(weights)):
            hidden = len(head["hidden1_bias"])
            shapes = {"hidden1_weight": (width, hidden), "hidden1_bias": (hidden,)}
            shapes |= {"output_weight": (width + hidden,), "output_bias": (1,)}
            require_floats(head, shapes.items())


def _heads_in(weights: Weights) -> list[str]:
    return [name for name in ("next", "period") if under(name, weights)]


def _settings_of(parts: Parts | None) -> dict[str, dict[str, Any]]:
    return dict(parts) if isinstance(parts, dict) else {name: {} for name in parts or ()}


def _joined(trained: dict[str, Trained]) -> tuple[Weights, dict[str, Any]]:
    """The parts' weights under their names, and their settings."""
    weights = [prefixed(name, part.weights) for name, part in trained.items()]
    settings = {name: part.model.get_params() for name, part in trained.items()}
    return dict(ChainMap(*weights)), {"parts": settings}
