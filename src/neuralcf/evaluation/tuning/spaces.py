"""The search space of a model: what each of its settings declares, and its parts' settings."""

from collections.abc import Collection
from typing import Any, TypeAlias

from neuralcf.errors import SettingError
from neuralcf.models.base import Model, clone
from neuralcf.models.fusion.parts import USUAL as USUAL_PARTS
from neuralcf.models.settings import fields_of
from neuralcf.training.search import Dimension, Range

Space: TypeAlias = dict[str, Dimension]


def space_of(model: Model, settled: dict[str, Any], fixed: Collection[str]) -> Space:
    """`settled` has a value for each setting. A part's setting is named as `ease.l2`."""
    space: Space = {}
    for name, field in fields_of(type(model)).items():
        if field.setting.search and name not in fixed:
            dimension = field.setting.search(settled[name])
            if not isinstance(dimension, Range):
                dimension = [one for one in dimension if _accepts(model, {name: one})]
            if isinstance(dimension, Range) or len(dimension) > 1:
                space[name] = dimension
    for part, settings in (settled.get("parts") or {}).items():
        own = _own_settings(model, part)
        for name, dimension in space_of(clone(USUAL_PARTS[part], **own), settings, own).items():
            space[f"{part}.{name}"] = dimension
    return space


def changed(model: Model, settled: dict[str, Any], values: dict[str, Any]) -> Model:
    """The model at a point of its space."""
    settings = {name: value for name, value in values.items() if "." not in name}
    for name in sorted(values.keys() - settings.keys()):
        parts = {part: _own_settings(model, part) for part in settled["parts"]}
        part, _, setting = name.partition(".")
        settings.setdefault("parts", parts)[part][setting] = values[name]
    return clone(model, **settings)


def _own_settings(model: Model, part: str) -> dict[str, Any]:
    parts = model.get_params()["parts"]
    return dict(parts[part]) if isinstance(parts, dict) else {}


def _accepts(model: Model, settings: dict[str, Any]) -> bool:
    try:
        clone(model, **settings)
    except SettingError:
        return False
    return True
