"""An encoder and an interaction function, as one model with named NumPy weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from neuralcf.arrays import Weights
from neuralcf.engines.cpu.threads import process_lock
from neuralcf.engines.network import Recipe
from neuralcf.engines.torch.encoders import Encoder
from neuralcf.engines.torch.tensors import download
from neuralcf.errors import SettingError


class Composed(nn.Module):
    """A model made of an encoder and an interaction function.

    The interaction gets each side's field embeddings summed, unless it sets `takes_fields`.
    """

    def __init__(self, encoder: Encoder, interaction: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.interaction = interaction

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        """Return each pair's score, from its encoded user and item: [B, fields, width] each."""
        if not getattr(self.interaction, "takes_fields", False):
            user, item = (
                side.sum(1) if side.shape[1] > 1 else side.squeeze(1) for side in (user, item)
            )
        scores = self.interaction(user, item)
        if not isinstance(scores, Tensor) or scores.numel() != len(user):
            raise SettingError(
                f"{type(self.interaction).__name__}.forward(user, item) must return a tensor with "
                "one score for each row"
            )
        return scores.reshape(len(user))

    def penalty(self, recipe: Recipe, user: Tensor, item: Tensor, scale: float) -> Tensor | float:
        """Return the L2 penalty on these rows, times `scale`, as `objective.penalty` defines it."""
        sides = (recipe.user_l2[0], user), (recipe.item_l2[0], item)
        return sum(scale * l2 / 2 * rows.square().sum() for l2, rows in sides if l2)

    def encode_all(self) -> tuple[Tensor, Tensor]:
        """Return the field embeddings of all users and of all items, with no context."""
        tables = self.encoder.user.weight, self.encoder.item.weight
        with torch.no_grad():
            codes = (torch.arange(len(table), device=table.device) for table in tables)
            return self.eval().encoder(*codes)[:2]  # type: ignore[no-any-return]

    def weights(self) -> Weights:
        """Return a copy of the state as NumPy arrays, by name."""
        state = self.state_dict().items()
        return {name: np.atleast_1d(download(tensor.float())) for name, tensor in state}

    def load(self, weights: Weights) -> None:
        """Overwrite the state with arrays such as `weights` returns."""
        for name, tensor in self.state_dict().items():
            tensor.copy_(torch.tensor(weights[name]).view(tensor.shape))


class Propagated(Composed):
    """A graph model. Its weights include the propagated embeddings, so serving needs no PyTorch."""

    def weights(self) -> Weights:
        users, items = (download(side[:, 0]) for side in self.encode_all())
        return super().weights() | {"user_factors": users, "item_factors": items}


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Run the block with PyTorch's global generator seeded, and then put its state back.

    Modules, a user's included, draw from that generator, so blocks in different threads take turns.
    """
    gpus = [device] if device is not None and device.type == "cuda" else []
    with process_lock("torch generator"), torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(seed)
        yield
