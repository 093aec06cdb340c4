"""What is searched, by the setting's name.

One name can mean quite different sizes: EASE's `l2` is in the hundreds and a network's far below 1.
So most ranges lie around the value that the model settled on in the first trial.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from neuralcf.errors import SettingError
from neuralcf.models.base import Model
from neuralcf.models.fusion.parts import USUAL as USUAL_PARTS


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False
    whole: bool = False

    def rounded(self, value: float) -> float:
        """To two digits: finer differences are noise, and hard to type."""
        value = float(f"{value:.2g}")
        return round(value) if self.whole else value


Dimension: TypeAlias = Range | Sequence[Any]
"""A range, or choices in rising order."""
Space: TypeAlias = dict[str, Dimension]


def _around(usual: float | None, factor: float, otherwise: Range) -> Range:
    return Range(usual / factor, usual * factor, log=True) if usual else otherwise


def _counts(usual: int, factor: int) -> Range:
    return Range(max(1, usual / factor), usual * factor, log=True, whole=True)


def _towers(usual: Sequence[int]) -> list[tuple[int, ...]]:
    """From half to four times as wide, with and without the last layer."""
    shapes = usual, usual[:-1] if len(usual) > 2 else usual
    widths = {tuple(max(1, int(n * by)) for n in one) for one in shapes for by in (0.5, 1, 2, 4)}
    return sorted(widths)


DIMENSIONS: dict[str, Callable[[Any], Dimension]] = {
    "factors": lambda _: [8, 16, 32, 64, 128, 256],
    "layers": lambda usual: _towers(usual) if usual else [],
    "learning_rate": lambda usual: _around(usual, 5, Range(1e-4, 0.03, log=True)),
    "l2": lambda usual: _around(usual, 10, Range(1e-6, 0.03, log=True)),
    "depth": lambda _: [1, 2, 3, 4],
    "dropout": lambda _: Range(0, 0.5),
    "negatives": lambda usual: _counts(usual or 4, 4),
    "neighbours": lambda usual: _counts(usual, 10),
    "shrink": lambda _: [0, 1, 3, 10, 30, 100],
    "weighting": lambda _: ["none", "bm25", "walk"],
    "unobserved_weight": lambda usual: _around(usual, 5, Range(0.01, 1, log=True)),
    "popularity_exponent": lambda _: Range(0, 0.6),
    "user_damping": lambda _: Range(0, 1),
}


def space_of(model: Model, settled: dict[str, Any], fixed: Collection[str]) -> Space:
    """`settled` has a value for each setting. A part's setting is named as `ease.l2`."""
    space: Space = {}
    for name in model.setting_names():
        if name in DIMENSIONS and name not in fixed:
            dimension = DIMENSIONS[name](settled[name])
            if not isinstance(dimension, Range):
                dimension = [one for one in dimension if _accepts(model, {name: one})]
            if isinstance(dimension, Range) or len(dimension) > 1:
                space[name] = dimension
    for part, settings in (settled.get("parts") or {}).items():
        own = _own_settings(model, part)
        for name, dimension in space_of(USUAL_PARTS[part].but(**own), settings, own).items():
            space[f"{part}.{name}"] = dimension
    return space


def changed(model: Model, settled: dict[str, Any], values: dict[str, Any]) -> Model:
    """The model at a point of its space."""
    settings = {name: value for name, value in values.items() if "." not in name}
    for name in sorted(values.keys() - settings.keys()):
        parts = {part: _own_settings(model, part) for part in settled["parts"]}
        part, _, setting = name.partition(".")
        settings.setdefault("parts", parts)[part][setting] = values[name]
    return model.but(**settings)


def _own_settings(model: Model, part: str) -> dict[str, Any]:
    parts = model.get_params()["parts"]
    return dict(parts[part]) if isinstance(parts, dict) else {}


def _accepts(model: Model, settings: dict[str, Any]) -> bool:
    try:
        model.but(**settings)
    except SettingError:
        return False
    return True
