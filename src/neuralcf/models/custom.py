"""NCF with an interaction function of one's own."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from neuralcf.checks import refuse
from neuralcf.data.features import Features
from neuralcf.models.composed import ComposedModel

if TYPE_CHECKING:
    from neuralcf.engines.torch.composed import Composed


class Custom(ComposedModel):
    """`interaction(factors)` makes a module whose `forward(user, item)` scores each row's pair.

    Both are [B, factors], with any features summed in. A file holds the module's weights but not
    its code, so `load` needs the class again.
    """

    is_ours = False

    interaction: Callable[[int], Any] | None = None

    def compose(self, sizes: tuple[int, int], features: dict[str, Features]) -> "Composed":
        from torch import nn

        from neuralcf.engines.torch.composed import Composed

        module = self.interaction and self.interaction(self.factors)
        if not isinstance(module, nn.Module):
            refuse("interaction", self.interaction, "a class of torch.nn.Module that takes factors")
        return Composed(self.encoder(sizes, features, self.factors), module)

    def saved_settings(self) -> dict[str, Any]:
        """The name is for people: nothing is ever looked up by it."""
        return self.get_params() | {"interaction": getattr(self.interaction, "__name__", "")}
