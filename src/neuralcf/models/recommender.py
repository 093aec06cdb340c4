"""What a trained model can be asked. Every call takes and returns the caller's own ids."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from neuralcf.arrays import Array, Codes, Floats
from neuralcf.checks import one_of, whole, yes_or_no
from neuralcf.data.ids import as_id_array
from neuralcf.engines.cpu.top_k import Top
from neuralcf.engines.gpu.devices import device_named
from neuralcf.engines.scorer import Scorer
from neuralcf.errors import NeuralCFWarning, SettingError
from neuralcf.models import answers
from neuralcf.models.answers import Ask, Audience
from neuralcf.models.fitted import Fitted
from neuralcf.models.frames import frame_of
from neuralcf.models.reasons import reasons
from neuralcf.training.run import thread_count

if TYPE_CHECKING:
    import pandas as pd

_ADVICE = ': check the id, or ask for popular items (on_unknown="popular", --on-unknown popular)'
_check_k, _check_explain = whole(1), whole(0, 100)


class Recommender(Fitted):
    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        *,
        exclude_seen: bool = True,
        allow: Any = None,
        deny: Any = None,
        explain: int = 0,
        context: Mapping[str, Any] | None = None,
        on_unknown: str = "error",
        device: str = "cpu",
        threads: int | None = None,
    ) -> "pd.DataFrame":
        """The best `k` items for one user, several or (by default) all.

        The columns are user_id, item_id, score and rank, then item_name if the items have names.
        A list has only items of `allow`, if that is given, and none of `deny`.
        `explain` adds the column `because`: that many items of the history which counted most.
        `context` gives values of the context columns, if the model was trained with any.
        `on_unknown="popular"` gives a user who was not in training the most popular items.
        """
        known, ask = self.known_, self._ask(k, exclude_seen, allow, deny, threads)
        users = self.user_ids_ if users is None else as_id_array(users)
        if one_of(["error", "popular"])("on_unknown", on_unknown) == "error":
            codes = answers.known_codes(known.user_ids, users, "user", _ADVICE)
        else:
            codes = known.user_ids.encode(users)
        labels = self.user_ids_[codes]
        if on_unknown != "error" and (codes < 0).any():
            labels = np.where(codes >= 0, labels.astype(object), users.astype(object))
        audience = Audience(self.scorer_in(context), known.histories, codes)
        top, why = self.answer(audience, ask._replace(device=device_named(device)), explain)
        return frame_of(top, known, {"user_id": labels}, reasons=why)

    def recommend_for(
        self,
        history: Any,
        k: int = 10,
        *,
        exclude_seen: bool = True,
        allow: Any = None,
        deny: Any = None,
        explain: int = 0,
        context: Mapping[str, Any] | None = None,
        threads: int | None = None,
    ) -> "pd.DataFrame":
        """The best `k` items for someone new, from the items that they have had, oldest first.

        A mapping from names to histories gives a list for each, with the names as `user_id`.
        Unknown items are left out, with a warning, and listed in `.attrs["unknown_items"]`.
        A history without a known item gets popular items, which the column `popular` marks.
        """
        ask, several = (
            self._ask(k, exclude_seen, allow, deny, threads),
            isinstance(history, Mapping),
        )
        histories = list(history.values()) if several else [history]
        audience, unknowns = answers.guests(self.scorer_in(context), self.known_, histories)
        if unknown := list(dict.fromkeys(item for items in unknowns for item in items)):
            message = f"left out of the history, as unknown to the model: {answers.named(unknown)}"
            warnings.warn(message, NeuralCFWarning, stacklevel=2)
        top, why = self.answer(audience, ask, explain)
        names = {"user_id": np.array(list(history), object)} if several else {}
        frame = frame_of(top, self.known_, names, {"popular": audience.codes < 0}, why)
        frame.attrs["unknown_items"] = unknown
        return frame.infer_objects() if several else frame

    def similar_items(
        self,
        items: Any = None,
        k: int = 10,
        *,
        allow: Any = None,
        deny: Any = None,
        threads: int | None = None,
    ) -> "pd.DataFrame":
        """The `k` items most like one item, several or (by default) each.

        The columns are similar_to, item_id, score (a cosine) and rank, then any item_name.
        """
        known, ask = self.known_, self._ask(k, True, allow, deny, threads)
        items = self.item_ids_ if items is None else as_id_array(items)
        codes = answers.known_codes(known.item_ids, items, "item")
        top = answers.nearest_items(self.similarity_, codes, ask)
        return frame_of(top, known, {"similar_to": self.item_ids_[codes]})

    def predict(
        self,
        users: Any,
        items: Any,
        *,
        context: Mapping[str, Any] | None = None,
        threads: int | None = None,
    ) -> Floats:
        """A ranking score for each pair, or NaN for an unknown id. One id pairs with many."""
        return answers.predictions(
            self.scorer_in(context), self.known_, users, items, thread_count(threads)
        )

    def seen(self, user: Any) -> Array:
        """The items that a user had in training."""
        codes = answers.known_codes(self.known_.user_ids, [user], "user")
        return np.asarray(self.item_ids_[self.known_.seen.take(codes).codes])

    def embeddings(self, of: str = "items") -> "pd.DataFrame":
        """A vector for each of the `"items"` or `"users"`, with their ids as the index."""
        import pandas as pd

        side = one_of(["items", "users"])("of", of)[:-1]
        vectors = self._as_fitted().vectors(self.weights_, self.known_, side)
        ids = pd.Index(self.user_ids_ if side == "user" else self.item_ids_, name=f"{side}_id")
        return pd.DataFrame(vectors, ids, [f"x{n}" for n in range(vectors.shape[1])], copy=True)

    def scorer_in(self, context: Mapping[str, Any] | None) -> Scorer:
        if context is None:
            return self.scorer_
        from neuralcf.data.reading.feature_tables import read_occasion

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
                warnings.warn(message, NeuralCFWarning, stacklevel=3)
        return self.scorer_.in_context(fields)

    def answer(
        self, audience: Audience, ask: Ask, explain: int
    ) -> tuple[Top, list[list[Codes]] | None]:
        """The lists in codes, and their reasons if any are wanted."""
        count, top = (
            _check_explain("explain", explain),
            answers.best_items(audience, self.known_, ask),
        )
        if not count:
            return top, None
        return top, reasons(audience, self.similarity_, top.items, count, ask.threads)

    def _ask(self, k: int, exclude_seen: bool, allow: Any, deny: Any, threads: int | None) -> Ask:
        barred = answers.barred_items(self.known_, allow, deny)
        exclude_seen = yes_or_no("exclude_seen", exclude_seen)
        return Ask(_check_k("k", k), exclude_seen, barred, thread_count(threads))
