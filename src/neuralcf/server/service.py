"""One loaded model's answers, as JSON values."""

import json
import threading
from itertools import islice
from typing import Any, TypeVar

from neuralcf.arrays import Codes
from neuralcf.engines.cpu.ranking.top_k import Top
from neuralcf.engines.cpu.threads import in_parallel, spans
from neuralcf.engines.scorer import Scorer
from neuralcf.errors import SettingError
from neuralcf.inference import answers
from neuralcf.inference.answers import Ask, Audience
from neuralcf.models.base import Model
from neuralcf.server.limits import MOST_ANSWERED, MOST_HISTORY
from neuralcf.server.schema import Batch, Filters, Likeness, Wish
from neuralcf.server.search import Search
from neuralcf.text import json_id

Json = dict[str, Any]
Query = TypeVar("Query", bound=Filters)
# A long answer is made and encoded in parts. As Python objects it would be several times its size,
# and encoding it in one call would keep the interpreter's lock from every other request.
_ITEMS_A_PART = 2400
_LISTS_A_PART = 96


class Service:
    def __init__(self, model: Model) -> None:
        self.model, self.known = model, model.known_
        # Whatever has to be built or compiled is, before anyone waits for it.
        self.known.user_ids.prepare()
        self.known.item_ids.prepare()
        self._item_search = Search(
            self.known.item_ids.values, self.known.item_names, self.known.by_popularity
        )
        self._user_search = Search(self.known.user_ids.values)
        user, item = str(model.user_ids_[0]), str(model.item_ids_[0])
        self.for_users([user] * 8, Ask(10))  # Several are scored in another way than one.
        self.recommend(Wish(user=user, allow=[item]))
        self.recommend(Wish(history=[item], explain=1))
        self.similar(Likeness(item=item))

    def for_users(
        self, users: list[Any], ask: Ask, explain: int = 0, scorer: Scorer | None = None
    ) -> list[Json]:
        codes = self.known.user_ids.encode(users)
        audience = Audience(scorer or self.model.scorer_, self.known.histories, codes)
        return self._answers(audience, ask, explain)

    def for_histories(
        self, histories: list[Any], ask: Ask, explain: int, scorer: Scorer
    ) -> list[Json]:
        audience, unknown = answers.guests(scorer, self.known, histories)
        results = zip(self._answers(audience, ask, explain), unknown, strict=True)
        return [result | {"unknown_items": list(map(json_id, ids))} for result, ids in results]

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
        ask = self._ask(wish, wish.exclude_seen)
        scorer = self.model.scorer_in(getattr(wish, "context", None))
        if wish.history is None:
            return self.for_users([wish.user], ask, wish.explain, scorer)[0]
        return self.for_histories([wish.history], ask, wish.explain, scorer)[0]

    def list_length(self, filters: Filters) -> int:
        """The most items that a list can have under these filters."""
        allowed = self.known.n_items if filters.allow is None else len(filters.allow)
        return max(1, min(filters.k, self.known.n_items, allowed))

    def recommend_many(self, batch: Batch, threads: int, abandoned: threading.Event) -> bytes:
        """A batch's answer as encoded JSON. Once `abandoned` is set, no more lists are made."""
        people = batch.people
        length = self.list_length(batch)
        parts = list(spans(len(people), min(_LISTS_A_PART, _ITEMS_A_PART // length)))
        ask = self._ask(batch, batch.exclude_seen)
        ask = ask._replace(threads=max(1, threads // max(1, len(parts))))
        scorer = self.model.scorer_in(batch.context)
        answer = self.for_histories if batch.users is None else self.for_users

        def encoded(part: slice) -> bytes:
            return b"" if abandoned.is_set() else _elements(answer(people[part], ask, 0, scorer))

        return b'{"results": [%b]}' % b", ".join(in_parallel(encoded, parts, threads))

    def similar(self, likeness: Likeness) -> Json:
        codes = answers.known_codes(self.known.item_ids, [likeness.item], "item")
        top = answers.nearest_items(self.model.similarity_, codes, self._ask(likeness))
        return {"items": self._lists(top)[0]}

    def history_length(self, user: str) -> int:
        (code,) = answers.known_codes(self.known.user_ids, [user], "user")
        starts = self.known.histories.timeline.lists.indptr
        return int(starts[code + 1] - starts[code])

    def history(self, user: str) -> bytes:
        """The end of a user's history and its whole length, as encoded JSON."""
        codes = answers.known_codes(self.known.user_ids, [user], "user")
        whole = self.known.histories.timeline.take(codes).lists.indices
        end = whole[-MOST_ANSWERED:]
        parts = (_elements(self._items(end[part])) for part in spans(len(end), _ITEMS_A_PART))
        return b'{"items": [%b], "total": %d}' % (b", ".join(parts), len(whole))

    def find_items(self, text: str) -> Json:
        return {"items": self._items(self._item_search.find(text))}

    def find_users(self, text: str) -> Json:
        ids = self.known.user_ids.values[self._user_search.find(text)]
        return {"users": list(map(json_id, ids.tolist()))}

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
        ids = map(json_id, self.known.item_ids.values[codes].tolist())
        names = self.known.item_names
        if names is None:
            return [{"item_id": one} for one in ids]
        pairs = zip(ids, names[codes].tolist(), strict=True)
        return [{"item_id": one, "item_name": name} for one, name in pairs]


def _elements(values: list[Json]) -> bytes:
    """The elements of a JSON array, without its brackets."""
    return json.dumps(values)[1:-1].encode()
