"""Encoders: from the codes of users and items to their embeddings, one for each field."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from neuralcf.engines.fields import Field


class Encoded(NamedTuple):
    """The embeddings of a batch of (user, item) pairs."""

    users: Tensor
    """[B, fields, width]. The fields of the context come after the user's own."""
    items: Tensor
    regularised: tuple[Tensor, Tensor]
    """The users' and the items' values whose squares the L2 penalty sums."""


class FieldEmbedding(nn.Module):
    """The embedding table of one feature."""

    codes: Tensor
    values: Tensor

    def __init__(self, field: Field, width: int, std: float) -> None:
        super().__init__()
        self.table = nn.Parameter(std * torch.randn(field.size, width))
        self.is_dense = field.is_dense
        self.register_buffer("codes", torch.tensor(field.codes), persistent=False)
        self.register_buffer("values", torch.tensor(field.values), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        """Return the feature's embedding for these users, items or contexts."""
        if len(rows) > len(self.values):  # Each row once is less work.
            return nn.functional.embedding(rows, self.embedded(self.codes, self.values))
        return self.embedded(self.codes[rows], self.values[rows])

    def embedded(self, codes: Tensor, values: Tensor) -> Tensor:
        """Return the embeddings of encoded rows, as `Field.embedded` defines them."""
        if self.is_dense:
            return values @ self.table
        return nn.functional.embedding_bag(codes, self.table, per_sample_weights=values, mode="sum")


class Encoder(nn.Module):
    """Embeds each user and item: once for its id, and once for each feature.

    Training drops the share `id_dropout` of contexts, and of the ids of a side that has features.
    So the features learn to stand alone, as they must for an id with no history, and so does a user
    with no context.
    """

    def __init__(
        self,
        sizes: tuple[int, int],
        widths: tuple[int, int],
        std: float,
        fields: Mapping[str, Sequence[Field]],
        id_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.id_dropout = id_dropout
        self.user, self.item = map(nn.Embedding, sizes, widths)
        for ids in self.user, self.item:
            nn.init.normal_(ids.weight, std=std)
        self.user_fields, self.item_fields, self.context_fields = (
            nn.ModuleList(FieldEmbedding(field, width, std) for field in fields.get(side, ()))
            for side, width in zip(("user", "item", "context"), (*widths, widths[0]), strict=True)
        )

    @property
    def field_count(self) -> int:
        """The number of embeddings of one pair: ids, features and context."""
        return 2 + len(self.user_fields) + len(self.item_fields) + len(self.context_fields)

    def forward(self, users: Tensor, items: Tensor, contexts: Tensor | None = None) -> Encoded:
        """Embed a batch of pairs. A context code of -1, or None for all, means no context."""
        user = self._side(self.user(users), self.user_fields, users)
        for field in self.context_fields:
            if contexts is None or not len(field.values):  # type: ignore[arg-type]
                user.append(torch.zeros_like(user[0]))
            else:
                embedded = field(contexts.clamp(min=0)) * (contexts >= 0)[:, None]
                user.append(self._drop_rows(embedded))
        item = self._side(self.item(items), self.item_fields, items)
        both = _stacked(user), _stacked(item)
        return Encoded(*both, both)

    def _side(self, ids: Tensor, fields: nn.ModuleList, rows: Tensor) -> list[Tensor]:
        return [self._drop_rows(ids) if fields else ids, *(field(rows) for field in fields)]

    def _drop_rows(self, rows: Tensor) -> Tensor:
        return rows * (torch.rand_like(rows[:, :1]) >= self.id_dropout) if self.training else rows


def _stacked(fields: list[Tensor]) -> Tensor:
    return torch.stack(fields, 1) if len(fields) > 1 else fields[0][:, None]
