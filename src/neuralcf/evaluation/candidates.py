"""What callers may give as a model to compare or to tune."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from neuralcf.checks import refuse
from neuralcf.errors import NeuralCFError, SettingError
from neuralcf.models.base import Model
from neuralcf.models.registry import model_named

Candidate: TypeAlias = str | Model | type[Model]
Candidates: TypeAlias = Candidate | Iterable[Candidate] | Mapping[str, Candidate]


def untrained(candidate: Any, random_state: int) -> Model:
    """A name or a class takes the seed. A model keeps its own, and is itself left as it is."""
    if isinstance(candidate, Model):
        return candidate.but()
    kind = model_named(candidate) if isinstance(candidate, str) else candidate
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        refuse("model", candidate, 'a name such as "ease", or a model such as EASE()')
    return kind(random_state=random_state)


def labelled(candidates: Any, random_state: int) -> dict[str, Model]:
    """A model goes by its class's name or, where two share a class, by its settings too."""
    if isinstance(candidates, Mapping):
        labels, candidates = list(map(str, candidates)), candidates.values()
    else:
        labels = []
    many = isinstance(candidates, Iterable) and not isinstance(candidates, str)
    models = [untrained(one, random_state) for one in (candidates if many else [candidates])]
    if not models:
        raise SettingError("there is nothing to compare: name a model")
    names = [type(model).__name__ for model in models]
    labels = labels or [
        name if names.count(name) == 1 else repr(model)
        for name, model in zip(names, models, strict=True)
    ]
    if twice := next((label for label in labels if labels.count(label) > 1), None):
        raise SettingError(f"{twice} is listed twice: list each model once")
    return dict(zip(labels, models, strict=True))


def one_line(error: Exception) -> str:
    """Why a model failed, for a table."""
    kind = "" if isinstance(error, NeuralCFError) else f"{type(error).__name__}: "
    return (kind + str(error).partition("\n")[0]).removesuffix(": ")
