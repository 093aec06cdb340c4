"""The one evaluator: which test pairs count, and which items they are ranked among."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neuralcf.arrays import CSR, Array, Codes
from neuralcf.checks import several, whole, yes_or_no
from neuralcf.data.clock import as_seconds
from neuralcf.data.ids import spell
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.ranking.top_k import top_k
from neuralcf.engines.cpu.sampling import distinct_unseen, new_key
from neuralcf.errors import DataError, SettingError
from neuralcf.evaluation import metrics
from neuralcf.evaluation.result import Evaluation
from neuralcf.files import FilePath
from neuralcf.io.saved_schema import read_test_rows
from neuralcf.io.sources.files import read_negatives
from neuralcf.memory_limit import require_memory
from neuralcf.models.base import Model, state_of, trained_model
from neuralcf.text import counted
from neuralcf.training.run import thread_count

_BYTES_A_RANKED_ITEM = 48
_FEWEST_LEARNED_ROWS = 5  # Fewer may be repeats on the very day at which a log was split.


def evaluate(
    model: Model,
    test: Any,
    k: int | Sequence[int] = 10,
    *,
    negatives: int | FilePath | None = None,
    exclude_seen: bool = True,
    random_state: int = 0,
    threads: int | None = None,
) -> Evaluation:
    """Rank each user's test items among the whole catalogue, and score the top `k`.

    `negatives` ranks them among that many sampled items for each test item, or among those listed
    in a `.test.negative` file. Ties count against test items, and unknown ids are misses.
    A file or table is filtered as the model's own log was. Rows that the model has learned
    are refused.
    """
    if not isinstance(model, Model):
        raise SettingError(f"evaluate takes a trained model, such as load() gives, not {model!r}")
    model = trained_model(state_of(model))  # Another thread may update the caller's.
    rows = read_test_rows(state_of(model).data.reading, test)
    exam = Evaluator.prepare(state_of(model).data, rows, negatives, exclude_seen, random_state)
    return exam.evaluate(model, k, threads)


@dataclass(frozen=True)
class Evaluator:
    """Test rows in a model's codes. It serves every model that was trained on the same rows."""

    protocol: str
    user_ids: Array
    relevant: Array
    """How many test items each user has, unknown ones included."""
    rankable: Array
    """Marks the users whom the model knows. The next three fields have one entry for each."""
    users: Codes
    targets: CSR
    candidates: CSR | None
    excluded: CSR | None
    counts: dict[str, int]

    @classmethod
    def prepare(
        cls,
        known: TrainingData,
        test: Interactions,
        negatives: int | FilePath | None = None,
        exclude_seen: bool = True,
        random_state: int = 0,
    ) -> "Evaluator":
        n_items, owners = known.n_items, test.seen.rows
        user_codes = known.user_ids.encode(test.user_ids.values)
        users = user_codes[owners].astype(np.int64)
        items = known.item_ids.encode(test.item_ids.values)[test.seen.indices]
        found = (users >= 0) & (items >= 0)
        if not (users >= 0).any():
            raise DataError(
                "the model knows none of the test users: check the file and its columns"
            )
        is_seen = found.copy()
        is_seen[found] = known.seen.has(users[found], items[found], n_items)
        _refuse_learned_rows(known, test, user_codes, found, is_seen)
        repeats = is_seen & yes_or_no("exclude_seen", exclude_seen)
        if repeats.all():
            raise DataError(
                "every test row is a later repeat of a pair that the model has had: to score "
                "repeats, include seen items (exclude_seen=False, --include-seen)"
            )
        relevant = np.bincount(owners[~repeats], minlength=test.n_users)
        tested = relevant > 0
        ranked = tested & (user_codes >= 0)
        rows, scored = np.cumsum(ranked)[owners] - 1, found & ~repeats
        targets = CSR.of_keys(rows[scored] * n_items + items[scored], ranked.sum(), n_items)
        who = user_codes[ranked]

        candidates = None
        among = f"ranked among the whole catalogue of {n_items:,} items"
        if isinstance(negatives, str | os.PathLike):
            candidates = _listed(known, who, negatives).union(targets, n_items)
            among = "ranked among listed negatives"
        elif negatives is not None:
            wanted = min(whole(1)("negatives", negatives), n_items) * targets.lengths
            avoid = known.seen.take(who).union(targets, n_items) if exclude_seen else targets
            random = np.random.default_rng(whole(0)("random_state", random_state))
            drawn = distinct_unseen(avoid, wanted, n_items, new_key(random))
            candidates = drawn.union(targets, n_items)
            among = f"ranked among {negatives} sampled negatives a test item (seed {random_state})"
        seen = "left out" if exclude_seen else "included"
        return cls(
            protocol=f"{among}; seen items {seen}; ties count against the test item",
            user_ids=test.user_ids.values[tested],
            relevant=relevant[tested],
            rankable=ranked[tested],
            users=who,
            targets=targets,
            candidates=candidates,
            excluded=known.seen if exclude_seen else None,
            counts={
                "users": int(tested.sum()),
                "pairs": int(relevant.sum()),
                "unknown_users": int((user_codes < 0).sum()),
                "unknown_items": int((items < 0).sum()),
                "repeats": int(repeats.sum()),
            },
        )

    def evaluate(
        self, model: Model, k: int | Sequence[int], threads: int | None = None
    ) -> Evaluation:
        ks = tuple(sorted(set(several(whole(1), most=1000)("k", k))))
        n_items = state_of(model).data.n_items
        size = len(self.user_ids) * min(ks[-1], n_items) * _BYTES_A_RANKED_ITEM
        require_memory(size, "this evaluation", "use a lower k")
        top = top_k(
            *(state_of(model).scorer, self.users, ks[-1], thread_count(threads)),
            excluded=self.excluded,
            targets=self.targets,
            candidates=self.candidates,
        )
        rows = np.arange(len(self.users))[:, None]
        hits = np.zeros((len(self.user_ids), top.items.shape[1]), bool)
        hits[self.rankable] = (top.items >= 0) & self.targets.has(rows, top.items, n_items)
        means, by_user = {}, {}
        for cut in ks:
            for name, values in metrics.per_user(hits, self.relevant, cut).items():
                means[f"{name}@{cut}"], by_user[f"{name}@{cut}"] = float(values.mean()), values
            means[f"coverage@{cut}"] = metrics.coverage(top.items, n_items, cut)
        partly = self.candidates is None and state_of(model).scorer.uses_candidates
        protocol = self.protocol + "; the model offers only its shortlist" * partly
        return Evaluation(protocol, ks, means, self.user_ids, by_user, self.counts)


def _refuse_learned_rows(
    known: TrainingData, test: Interactions, user_codes: Codes, has_known_ids: Array, is_seen: Array
) -> None:
    """The last two mark test pairs. A repeat is told from a learned row by its later time."""
    is_seen = is_seen[test.pairs]
    is_later = is_earlier = np.zeros(len(test), bool)
    if (
        known.newest_times is not None
        and test.times is not None
        and test.newest_times() is not None
    ):
        lags = as_seconds(test.times) - known.newest_times[user_codes[test.users]]
        is_later, is_earlier = lags > 0, (lags <= 0) & has_known_ids[test.pairs]
    # Rows that were held out are early too, but some of their pairs are new to the model.
    learned = int(is_earlier.sum()) if (is_seen | ~is_earlier).all() else 0
    if (is_seen & ~is_later).all():
        learned = len(test)
    if learned >= min(_FEWEST_LEARNED_ROWS, len(test)):
        raise DataError(
            f"the model has learned {learned:,} of the {counted(len(test), 'test row')}: test on "
            "rows that are newer than its last update, or split the rows before training"
        )


def _listed(known: TrainingData, users: Codes, path: FilePath) -> CSR:
    """The file's negatives for each of `users`. Those unknown to the model are left out."""
    lines = read_negatives(path)
    row_of = np.full(known.n_users + 1, -1)  # The last place serves unknown users, coded -1.
    row_of[users] = np.arange(len(users))
    rows = np.repeat(row_of[known.user_ids.encode(lines.users)], lines.counts)
    items = known.item_ids.encode(lines.negatives)
    usable = (rows >= 0) & (items >= 0)
    lists = CSR.of_keys(rows[usable] * known.n_items + items[usable], len(users), known.n_items)
    if not lists.lengths.all():
        user = spell(known.user_ids.values[users[lists.lengths.argmin()]])
        raise DataError(f"{path} lists no known item for user {user!r}: is it this test set's?")
    return lists
