"""Scoring with any interaction function, on the CPU."""

import threading
from collections.abc import Sequence

import numpy as np
import torch

from neuralcf.arrays import CSR, Array, Codes, Floats
from neuralcf.engines.cpu.threads import spans
from neuralcf.engines.fields import Field
from neuralcf.engines.scorer import VectorScorer
from neuralcf.engines.torch.composed import Composed

# The embeddings of a job's pairs take 2 MB, and stay in the cache.
_VALUES_PER_JOB = 1 << 19
_ONE_AT_PER_TIME = threading.Lock()  # PyTorch uses all cores for each call.


class TorchScorer(VectorScorer):
    """Scores by running a PyTorch model. A user's vector is their field embeddings, end to end."""

    is_linear = False

    def __init__(self, model: Composed) -> None:
        users, self.items = model.encode_all()
        self.model = model
        self.users = users.flatten(1).numpy()
        self.n_items = len(self.items)
        if model.encoder.context_fields:
            self.shift_for = self._context_row

    def _context_row(self, context: Sequence[Field]) -> Floats:
        tables = (one.get_parameter("table") for one in self.model.encoder.context_fields)
        pairs = zip(context, tables, strict=True)
        last = np.concatenate([one.embedded(table.detach().numpy())[0] for one, table in pairs])
        return np.pad(last, (self.users.shape[1] - len(last), 0))

    def all(self, users: Codes) -> Floats:
        rows, items = np.divmod(np.arange(len(users) * self.n_items), self.n_items)
        return self._scores(users, rows, items).reshape(len(users), self.n_items)

    def listed(self, users: Codes, items: CSR) -> Floats:
        return self._scores(users, items.rows, items.indices)

    def _scores(self, users: Codes, rows: Array, items: Array) -> Floats:
        width = self.items.shape[2]
        scores = np.empty(len(rows), np.float32)
        fields = torch.tensor(self.user_rows(users)).unflatten(1, (-1, width))  # type: ignore[no-untyped-call]
        with _ONE_AT_PER_TIME, torch.inference_mode():
            for span in spans(
                len(rows), _VALUES_PER_JOB // (width * self.model.encoder.field_count)
            ):
                user = fields.index_select(0, torch.tensor(rows[span]))
                item = self.items.index_select(0, torch.tensor(items[span]))
                scores[span] = self.model(user, item).numpy()
        return scores
