"""One loaded model's answers, as JSON values."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from neuralcf.arrays import Array, Codes
from neuralcf.engines.cpu.top_k import Top
from neuralcf.errors import SettingError
from neuralcf.models import answers
from neuralcf.models.answers import Ask, Audience
from neuralcf.models.base import Model
from neuralcf.server.schema import MOST_HISTORY, Batch, Filters, Likeness, Wish

Json = dict[str, Any]
Query = TypeVar("Query", bound=Filters)
_MOST_FOUND = 20


class Service:
    def __init__(self, model: Model) -> None:
        self.model, self.known = model, model.known_
        # Whatever has to be built or compiled is, before anyone waits for it.
        self.known.user_ids.prepare()
        self.known.item_ids.prepare()
        user, item = str(model.user_ids_[0]), str(model.item_ids_[0])
        self.for_users([user] * 8, Ask(10))  # Several are scored in another way than one.
        self.recommend(Wish(user=user, allow=[item]))
        self.recommend(Wish(history=[item], explain=1))
        self.similar(Likeness(item=item))

    def for_users(
        self, users: list[Any], ask: Ask, explain: int = 0, context: Any = None
    ) -> list[Json]:
        codes = self.known.user_ids.encode(users)
        return self._answers(
            Audience(self.model.scorer_in(context), self.known.histories, codes), ask, explain
        )

    def for_histories(
        self, histories: list[Any], ask: Ask, explain: int = 0, context: Any = None
    ) -> list[Json]:
        audience, unknown = answers.guests(self.model.scorer_in(context), self.known, histories)
        results = zip(self._answers(audience, ask, explain), unknown, strict=True)
        return [result | {"unknown_items": items} for result, items in results]

    def with_lists_split(self, query: Query) -> Query:
        lists = (name for name in ("history", "allow", "deny") if getattr(query, name, None))
        split = {name: self.known.item_ids.split_lists(getattr(query, name)) for name in lists}
        if len(split.get("history", ())) > MOST_HISTORY:
            raise SettingError(f"a history has at most {MOST_HISTORY:,} items")
        return query.model_copy(update=split) if split else query

    def names_several(self, users: list[str]) -> bool:
        """As a repeated parameter, or as known users with commas between them."""
        parts = self.known.user_ids.split_lists(users)
        return len(users) > 1 or (len(parts) > 1 and self.known.user_ids.encode(parts).min() >= 0)

    def recommend(self, wish: Wish) -> Json:
        how = self._ask(wish, wish.exclude_seen), wish.explain, getattr(wish, "context", None)
        if wish.history is None:
            return self.for_users([wish.user], *how)[0]
        return self.for_histories([wish.history], *how)[0]

    def recommend_many(self, batch: Batch, threads: int) -> Json:
        ask = self._ask(batch, batch.exclude_seen)._replace(threads=threads)
        if batch.users is None:
            return {"results": self.for_histories(batch.histories or [], ask, 0, batch.context)}
        return {"results": self.for_users(batch.users, ask, 0, batch.context)}

    def similar(self, likeness: Likeness) -> Json:
        codes = answers.known_codes(self.known.item_ids, [likeness.item], "item")
        top = answers.nearest_items(self.model.similarity_, codes, self._ask(likeness))
        return {"items": self._lists(top)[0]}

    def history(self, user: str) -> Json:
        codes = answers.known_codes(self.known.user_ids, [user], "user")
        return {"items": self._items(self.known.histories.timeline.take(codes).lists.codes)}

    def find_items(self, text: str) -> Json:
        found = _matching(
            text, self.known.by_popularity, self.model.item_ids_, self.known.item_names
        )
        return {"items": self._items(found)}

    def find_users(self, text: str) -> Json:
        ids = self.model.user_ids_
        return {"users": ids[_matching(text, range(len(ids)), ids, None)].tolist()}

    def about(self) -> Json:
        counts = {"users": self.known.n_users, "items": self.known.n_items}
        return {
            "model": repr(self.model),
            "updates": self.model.chosen_.get("updates", 0),
            **counts,
        }

    def _ask(self, filters: Filters, exclude_seen: bool = True) -> Ask:
        barred = answers.barred_items(self.known, filters.allow, filters.deny)
        return Ask(filters.k, exclude_seen, barred)

    def _answers(self, audience: Audience, ask: Ask, explain: int) -> list[Json]:
        top, reasons = self.model.answer(audience, ask, explain)
        lists = self._lists(top)
        for items, each in zip(lists, reasons or (), strict=False):
            for item, codes in zip(items, each, strict=True):
                item["because"] = self._items(codes)
        marks = (audience.codes < 0).tolist()
        return [{"items": one, "popular": mark} for one, mark in zip(lists, marks, strict=True)]

    def _lists(self, top: Top) -> list[list[Json]]:
        listed = top.items >= 0
        # Rounded to a float32's digits, which are also quicker to spell out.
        scores = top.scores[listed].astype(float).round(6).tolist()
        items = self._items(top.items[listed])
        for item, score in zip(items, scores, strict=True):
            item["score"] = score
        rest = iter(items)
        return [list(islice(rest, length)) for length in listed.sum(1).tolist()]

    def _items(self, codes: Codes) -> list[Json]:
        ids, names = self.known.item_ids.values[codes].tolist(), self.known.item_names
        if names is None:
            return [{"item_id": one} for one in ids]
        pairs = zip(ids, names[codes].tolist(), strict=True)
        return [{"item_id": one, "item_name": name} for one, name in pairs]


def _matching(text: str, order: Iterable[int], ids: Array, names: Array | None) -> Codes:
    def matches(code: int) -> bool:
        return text in f"{ids[code]} {'' if names is None else names[code]}".casefold()

    text = text.strip().casefold()
    return np.fromiter(islice(filter(matches, order), _MOST_FOUND), np.int32)
