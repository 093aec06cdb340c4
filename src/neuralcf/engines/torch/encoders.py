"""Encoders: from the codes of users and items to their embeddings, one for each field."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from neuralcf.engines.fields import Field


class Encoded(NamedTuple):
    users: Tensor
    """[B, fields, width]. The fields of the context come after the user's own."""
    items: Tensor
    paying: tuple[Tensor, Tensor]
    """The users' and the items' numbers on whose squares L2 is paid."""


class FieldEmbedding(nn.Module):
    codes: Tensor
    values: Tensor

    def __init__(self, field: Field, width: int, spread: float) -> None:
        super().__init__()
        self.table = nn.Parameter(spread * torch.randn(field.size, width))
        self.is_dense = field.is_dense
        self.register_buffer("codes", torch.tensor(field.codes), persistent=False)
        self.register_buffer("values", torch.tensor(field.values), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        if len(rows) > len(self.values):  # Each row once is less work.
            return nn.functional.embedding(rows, self.embedded(self.codes, self.values))
        return self.embedded(self.codes[rows], self.values[rows])

    def embedded(self, codes: Tensor, values: Tensor) -> Tensor:
        if self.is_dense:
            return values @ self.table
        return nn.functional.embedding_bag(codes, self.table, per_sample_weights=values, mode="sum")


class Encoder(nn.Module):
    """An embedding for the id, and one for each feature.

    Training hides some ids of a side that has features, and some contexts. So the features learn
    to stand alone, as they must for an id with no history, and so does a user with no context.
    """

    def __init__(
        self,
        sizes: tuple[int, int],
        widths: tuple[int, int],
        spread: float,
        fields: Mapping[str, Sequence[Field]],
        hidden_share: float = 0.0,
    ) -> None:
        super().__init__()
        self.hidden_share = hidden_share
        self.user, self.item = map(nn.Embedding, sizes, widths)
        for ids in self.user, self.item:
            nn.init.normal_(ids.weight, std=spread)
        self.user_fields, self.item_fields, self.context_fields = (
            nn.ModuleList(FieldEmbedding(field, width, spread) for field in fields.get(side, ()))
            for side, width in zip(("user", "item", "context"), (*widths, widths[0]), strict=True)
        )

    @property
    def field_count(self) -> int:
        return 2 + len(self.user_fields) + len(self.item_fields) + len(self.context_fields)

    def forward(self, users: Tensor, items: Tensor, occasions: Tensor | None = None) -> Encoded:
        """An occasion of -1, or None for all, is no context."""
        user = self._side(self.user(users), self.user_fields, users)
        for field in self.context_fields:
            if occasions is None or not len(field.values):  # type: ignore[arg-type]
                user.append(torch.zeros_like(user[0]))
            else:
                user.append(
                    self._sometimes(field(occasions.clamp(min=0)) * (occasions >= 0)[:, None])
                )
        item = self._side(self.item(items), self.item_fields, items)
        both = _stacked(user), _stacked(item)
        return Encoded(*both, both)

    def _side(self, ids: Tensor, fields: nn.ModuleList, rows: Tensor) -> list[Tensor]:
        return [self._sometimes(ids) if fields else ids, *(field(rows) for field in fields)]

    def _sometimes(self, rows: Tensor) -> Tensor:
        return rows * (torch.rand_like(rows[:, :1]) >= self.hidden_share) if self.training else rows


def _stacked(fields: list[Tensor]) -> Tensor:
    return torch.stack(fields, 1) if len(fields) > 1 else fields[0][:, None]
