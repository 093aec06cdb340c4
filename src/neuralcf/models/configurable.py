"""A model's settings, with scikit-learn's habits."""

import dataclasses
from abc import ABC
from dataclasses import dataclass
from types import NoneType
from typing import Any, Self, dataclass_transform, get_args

import numpy as np

from neuralcf.checks import optional
from neuralcf.errors import SettingError
from neuralcf.models.settings import SETTINGS


@dataclass_transform(kw_only_default=True, eq_default=False)
class _HasFields(ABC):  # noqa: B024
    def __init_subclass__(cls) -> None:
        dataclass(kw_only=True, eq=False, repr=False)(cls)


class Configurable(_HasFields):
    """A subclass lists its settings as fields. The constructor checks and stores them."""

    random_state: int = 0

    def __new__(cls, *_: object, **settings: object) -> Self:
        names = cls.setting_names()
        if unknown := [name for name in settings if name not in names]:
            offer = f"its settings are {', '.join(names)}"
            raise SettingError(f"{cls.__name__} has no setting {unknown[0]!r}: {offer}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            check = SETTINGS[field.name].check
            check = optional(check) if NoneType in get_args(field.type) else check
            setattr(self, field.name, check(field.name, getattr(self, field.name)))

    @classmethod
    def setting_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.setting_names()}

    def set_params(self, **settings: Any) -> Self:
        """Change settings. What was learned under the old ones is dropped."""
        self.__dict__ = self.but(**settings).__dict__
        return self

    def but(self, **settings: Any) -> Self:
        """A new, unfitted model with some settings changed."""
        return type(self)(**self.get_params() | settings)

    def settled(self, chosen: dict[str, Any]) -> Self:
        return self.but(**{name: chosen[name] for name in self.setting_names() if name in chosen})

    def generator(self, purpose: str) -> np.random.Generator:
        """Each purpose has a stream of its own, so that one's draws never shift another's."""
        return np.random.default_rng([self.random_state, *purpose.encode()])

    def __repr__(self) -> str:
        defaults = type(self)().get_params()
        changed = (f"{k}={v!r}" for k, v in self.get_params().items() if v != defaults[k])
        return f"{type(self).__name__}({', '.join(changed)})"
