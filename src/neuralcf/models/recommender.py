"""What a trained model can be asked. Every call takes and returns the caller's own ids."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from neuralcf.arrays import Array, Floats
from neuralcf.checks import one_of
from neuralcf.engines.devices import device_named
from neuralcf.inference import answers
from neuralcf.inference.answers import Ask
from neuralcf.inference.filters import filter_codes
from neuralcf.inference.frames import frame_of
from neuralcf.models.lister import Lister
from neuralcf.training.run import thread_count

if TYPE_CHECKING:
    import pandas as pd


class Recommender(Lister):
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
        A list has only items of `allow`, if that is given, and none of `deny`. Each is one id,
        a collection of ids, or the path of a file that lists them.
        `explain` adds the column `because`: that many items of the history which counted most.
        `context` gives values of the context columns, if the model was trained with any.
        `on_unknown="popular"` gives a user who was not in training the most popular items.
        """
        model = self._snapshot()
        ask = model._query(k, exclude_seen, allow, deny, threads)
        ask = ask._replace(device=device_named(device))
        return frame_of(model.lists_for_users(users, ask, explain, context, on_unknown))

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
        model = self._snapshot()
        ask = model._query(k, exclude_seen, allow, deny, threads)
        columns, unknown = model.lists_for_guests(history, ask, explain, context)
        frame = frame_of(columns)
        frame.attrs["unknown_items"] = unknown
        return frame.infer_objects() if isinstance(history, Mapping) else frame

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
        model = self._snapshot()
        return frame_of(model.lists_for_items(items, model._query(k, True, allow, deny, threads)))

    def predict(
        self,
        users: Any,
        items: Any,
        *,
        context: Mapping[str, Any] | None = None,
        threads: int | None = None,
    ) -> Floats:
        """A ranking score for each pair, or NaN for an unknown id. One id pairs with many."""
        model = self._snapshot()
        return answers.predictions(
            model.scorer_in(context), model.known_, users, items, thread_count(threads)
        )

    def seen(self, user: Any) -> Array:
        """The items that a user had in training, each once, in the order `recommend_for` takes.

        A model that uses the order of a history lists them oldest first, each where the user last
        had it. The other models do not keep the order, and give the same lists for any.
        """
        known = self.known_
        codes = answers.known_codes(known.user_ids, [user], "user")
        history = known.histories.timeline.lists.take(codes).indices
        newest_first = list(dict.fromkeys(history[::-1].tolist()))
        return known.item_ids.take(np.array(newest_first[::-1], np.int32))

    def embeddings(self, of: str = "items") -> "pd.DataFrame":
        """A vector for each of the `"items"` or `"users"`, with their ids as the index."""
        import pandas as pd

        side = one_of(["items", "users"])("of", of)[:-1]
        model = self._snapshot()
        vectors = model._as_fitted().vectors(model.weights_, model.known_, side)
        ids = pd.Index(model.user_ids_ if side == "user" else model.item_ids_, name=f"{side}_id")
        return pd.DataFrame(vectors, ids, [f"x{n}" for n in range(vectors.shape[1])], copy=True)

    def _query(self, k: int, exclude_seen: bool, allow: Any, deny: Any, threads: int | None) -> Ask:
        """Check a Python caller's arguments, and read the files that its filters name."""
        ask = self.ask(k, exclude_seen, None, None, threads)
        if allow is None and deny is None:
            return ask
        item_ids = self.known_.item_ids
        allowed = filter_codes("allow", allow, item_ids)
        denied = filter_codes("deny", deny, item_ids)
        return ask._replace(barred=answers.barred_mask(len(item_ids), allowed, denied))
