"""Ranked lists as plain columns, for the callers that cannot wait for pandas too."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from neuralcf.arrays import Codes
from neuralcf.checks import one_of, whole, yes_or_no
from neuralcf.data.ids import as_id_array
from neuralcf.engines.cpu.ranking.top_k import Top
from neuralcf.engines.scorer import Scorer
from neuralcf.errors import NeuralCFWarning, SettingError
from neuralcf.inference import answers
from neuralcf.inference.answers import Ask, Audience
from neuralcf.inference.explanations import reasons
from neuralcf.inference.frames import Columns, columns_of
from neuralcf.models.fitted import Fitted
from neuralcf.training.run import thread_count

_ADVICE = ': check the id, or ask for popular items (on_unknown="popular", --on-unknown popular)'
_check_k, _check_explain = whole(1), whole(0, 100)
_check_unknown = one_of(["error", "popular"])
Context = Mapping[str, Any] | None


class Lister(Fitted):
    def lists_for_users(
        self, users: Any, ask: Ask, explain: int, context: Context, on_unknown: str
    ) -> Columns:
        known = self.known_
        if users is None:
            users, codes = self.user_ids_, np.arange(known.n_users, dtype=np.int32)
        else:
            codes = known.user_ids.encode(users := as_id_array(users))
        labels = known.user_ids.take(codes)
        is_strict = _check_unknown("on_unknown", on_unknown) == "error"
        if np.count_nonzero(codes < 0):
            if is_strict:
                answers.known_codes(known.user_ids, users, "user", _ADVICE)
            labels = np.where(codes >= 0, labels.astype(object), users.astype(object))
        audience = Audience(self.scorer_in(context), known.histories, codes)
        top, why = self.answer(audience, ask, explain)
        return columns_of(top, known, {"user_id": labels}, reasons=why)

    def lists_for_guests(
        self, history: Any, ask: Ask, explain: int, context: Context
    ) -> tuple[Columns, list[Any]]:
        """With the items that the model does not know."""
        several = isinstance(history, Mapping)
        histories = list(history.values()) if several else [history]
        audience, unknowns = answers.guests(self.scorer_in(context), self.known_, histories)
        if unknown := list(dict.fromkeys(item for items in unknowns for item in items)):
            message = f"left out of the history, as unknown to the model: {answers.named(unknown)}"
            warnings.warn(message, NeuralCFWarning, stacklevel=3)
        top, why = self.answer(audience, ask, explain)
        names = {"user_id": np.array(list(history), object)} if several else {}
        return columns_of(top, self.known_, names, {"popular": audience.codes < 0}, why), unknown

    def lists_for_items(self, items: Any, ask: Ask) -> Columns:
        items = self.item_ids_ if items is None else as_id_array(items)
        codes = answers.known_codes(self.known_.item_ids, items, "item")
        top = answers.nearest_items(self.similarity_, codes, ask)
        return columns_of(top, self.known_, {"similar_to": self.known_.item_ids.take(codes)})

    def scorer_in(self, context: Context) -> Scorer:
        if context is None:
            return self.scorer_
        from neuralcf.io.feature_tables import read_occasion

        features, occasion = self.known_.features.get("context"), read_occasion(context)
        if unknown := [name for name in occasion if not features or name not in features.names]:
            offer = f"only {', '.join(features.names)}" if features else "none"
            raise SettingError(
                f"the model has no context {unknown[0]!r}: it was trained with {offer}"
            )
        if features is None:
            return self.scorer_
        fields = features.encode(occasion, 1)
        for name, field in zip(features.names, fields, strict=True):
            if name in occasion and not field.values.any():
                message = (
                    f"the model has not met this value of the context {name!r}, and ignores it"
                )
                warnings.warn(message, NeuralCFWarning, stacklevel=4)
        return self.scorer_.in_context(fields)

    def answer(
        self, audience: Audience, ask: Ask, explain: int
    ) -> tuple[Top, list[list[Codes]] | None]:
        """The lists in codes, and their reasons if any are wanted."""
        count = _check_explain("explain", explain)
        top = answers.best_items(audience, self.known_, ask)
        if not count:
            return top, None
        return top, reasons(audience, self.similarity_, top.items, count, ask.threads)

    def ask(self, k: int, exclude_seen: bool, allow: Any, deny: Any, threads: int | None) -> Ask:
        barred = answers.barred_items(self.known_, allow, deny)
        exclude_seen = yes_or_no("exclude_seen", exclude_seen)
        return Ask(_check_k("k", k), exclude_seen, barred, thread_count(threads))
