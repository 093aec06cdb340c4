"""`load`: opening a model file."""

from collections.abc import Sequence
from typing import Any

from neuralcf.arguments import documented
from neuralcf.checks import optional, refuse, yes_or_no
from neuralcf.errors import ModelFileError, SettingError
from neuralcf.locations import Location, label_of
from neuralcf.models.accessors import algorithm_of, trained_model
from neuralcf.models.base import Model
from neuralcf.models.custom import Custom
from neuralcf.models.fusion import Fusion
from neuralcf.models.fusion.parts import parts_from_json
from neuralcf.models.registry import MODELS
from neuralcf.models.settings import stored_name
from neuralcf.training.saving import load_state


@documented(
    path="A file that `save` wrote, or the URL of one in an object store.",
    classes="Your own subclasses of `Model` that the file needs, as the model or as a part of it.",
    interaction="The class that a `Custom` model was trained with.",
    memory_map="Map the file and do not copy it, so that processes share one copy of its largest "
    "arrays. While it is in use it may then be replaced, as by `save` or `mv`, but not written "
    "over, as by `cp`.",
)
def load(
    path: Location,
    *,
    classes: Sequence[type[Model]] = (),
    interaction: Any = None,
    memory_map: bool | None = False,
) -> Model:
    """Open a model file. No file holds code, so any code of your own has to come from you."""
    if not isinstance(classes, list | tuple) or not all(map(_is_model_class, classes)):
        refuse("classes", classes, "a list of subclasses of Model")
    known: list[type[Model]] = [*MODELS.values(), Custom, *classes]
    kinds = {stored_name(kind): kind for kind in known}
    interaction = Custom(interaction=interaction).interaction
    has_custom = False

    def model_from(stored: dict[str, Any]) -> Model:
        """Return the untrained model, or part of one, that a class's name and settings describe."""
        nonlocal has_custom
        name = stored["model"]
        settings = stored["settings"]
        if name not in kinds:
            name = name.rpartition(".")[2]
            raise ModelFileError(
                f"{label_of(path)} holds a {name}, which is no model of this release: if it is "
                f"yours, open it in Python, with load(path, classes=[{name}])"
            )
        if issubclass(kinds[name], Fusion):
            settings = settings | {"parts": parts_from_json(settings["parts"], model_from)}
        if issubclass(kinds[name], Custom):
            has_custom = True
            if interaction is None:
                raise ModelFileError(
                    f"{label_of(path)} has an interaction function of its own, and no file holds "
                    "code: open it in Python, with load(path, interaction=TheClass)"
                )
            settings = settings | {"interaction": interaction}
        return kinds[name](**settings)

    is_mapped = bool(optional(yes_or_no)("memory_map", memory_map))
    state, checksum = load_state(path, is_mapped, lambda stored: algorithm_of(model_from(stored)))
    if interaction is not None and not has_custom:
        raise SettingError(f"{label_of(path)} is no Custom model: leave interaction out")
    model: Model = trained_model(state, (path, checksum))
    return model


def _is_model_class(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Model)
