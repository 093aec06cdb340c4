"""NCF with an interaction function of one's own."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from neuralcf.checks import refuse
from neuralcf.data.features import Features
from neuralcf.models.common_settings import Factors
from neuralcf.models.composed import ComposedAlgorithm
from neuralcf.models.sampled import SampledModel
from neuralcf.models.settings import Setting

if TYPE_CHECKING:
    from neuralcf.engines.torch.composed import Composed


def _makes_module(name: str, value: Any) -> Any:
    if not callable(value) or (hasattr(value, "forward") and not isinstance(value, type)):
        refuse(name, value, "a class of torch.nn.Module (not an instance) that takes factors")
    return value


_INTERACTION = Setting(
    "A class of torch.nn.Module that takes factors.",
    _makes_module,
    # The name is for people: nothing is ever looked up by it.
    to_json=lambda interaction: getattr(interaction, "__name__", ""),
)


class Custom(SampledModel):
    """`interaction(factors)` makes a module whose `forward(user, item)` scores each row's pair.

    Both are [B, factors], with any features summed in. A file holds the module's weights but not
    its code, so `load` needs the class again.
    """

    factors: Factors = 32
    interaction: Annotated[Callable[[int], Any], _INTERACTION] | None = None

    def _algorithm(self) -> "CustomAlgorithm":
        return CustomAlgorithm(self)


class CustomAlgorithm(ComposedAlgorithm[Custom]):
    """Trains embeddings and the user's interaction function on PyTorch."""

    has_user_code = True

    def compose(self, sizes: tuple[int, int], features: dict[str, Features]) -> "Composed":
        from torch import nn

        from neuralcf.engines.torch.composed import Composed

        interaction = self.settings.interaction
        module = interaction and interaction(self.factors)
        if not isinstance(module, nn.Module):
            refuse("interaction", interaction, "a class of torch.nn.Module that takes factors")
        return Composed(self.encoder(sizes, features, self.factors), module)
