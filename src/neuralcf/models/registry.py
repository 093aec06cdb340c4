"""Every model that comes with the package, by name. A new one goes in `single_models`."""

from neuralcf.checks import one_of
from neuralcf.models.base import Model
from neuralcf.models.fusion import Fusion
from neuralcf.models.single_models import SINGLE_MODELS

MODELS: dict[str, type[Model]] = {"fusion": Fusion, **SINGLE_MODELS}


def model_named(name: str) -> type[Model]:
    """Return the class that a name spells, in any letter case."""
    return MODELS[one_of(list(MODELS))("model", name)]
