"""The components that learn a vector for each item."""

import math
from typing import Any

from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.history.examples import examples_of
from neuralcf.errors import SettingError
from neuralcf.models.fusion.components.base import Component
from neuralcf.models.fusion.holdout import has_many_dislikes
from neuralcf.models.fusion.sizing import MIN_EPOCHS, effort_for, epochs_for, is_small
from neuralcf.models.fusion.spec import ScoringSpec
from neuralcf.training.validation import Validation

_MIN_EFFORT_FOR_MF = 0.15  # With less, MF either learns little or takes longer than all the rest.
_MAX_IALS_WEIGHTS = 60_000_000  # 240 MB of factors.
_MIN_IALS_FACTORS = 64  # However many ids there are, since fewer factors rank poorly.
_IALS_FACTOR_STEP = 32  # Rows then fill whole SIMD vectors.
_MIN_ROWS_PER_ITEM = 60  # With fewer, History cannot learn two embeddings for each item.
_MAX_BASKET_SIZE = 4  # With more rows at one time, on average, there is little order to learn.
# A set number of epochs wastes none on finding that it should have stopped.
_SWEEPS = 5
_BRIEF_IALS = {"patience": None, "popularity_exponent": 0.0}
_BRIEF_MF: dict[str, Any] = {"epochs": 5, "patience": None, "learning_rate": 0.006}
_ANNEALED: dict[str, Any] = {"patience": None, "annealing": 0.6, "averaging": 0}
_BRIEF_HISTORY = _ANNEALED | {"epochs": 7, "learning_rate": 0.012}
_SPARSE_HISTORY = _ANNEALED | {"shared": True, "epochs": 10, "annealing": 0.3}
_SPARSE_HISTORY |= {"learning_rate": 0.02, "dropout": 0.5}
# Where items have many rows in a real order, History is the best part by far, and earns its time.
_THOROUGH_HISTORY = _ANNEALED | {"epochs": 10, "negatives": 768}


class OpinionsComponent(Component):
    """Joins every Fusion of a log in which dislikes are common."""

    predicts_opinions = True

    def is_required_for(self, events: Interactions) -> bool:
        return has_many_dislikes(events)

    def check_usable(self, events: Interactions) -> None:
        if events.kinds is None:
            raise SettingError(f'the part "{self.name}" needs ratings, or events that are dislikes')


class IALSComponent(Component):
    """Gets fewer factors where there are very many users and items."""

    def is_default_for(self, events: Interactions, spec: ScoringSpec) -> bool:
        return not spec.short_sessions

    def size_for(self, events: Interactions, uses_candidates: bool) -> dict[str, Any]:
        affordable = _MAX_IALS_WEIGHTS // (events.n_users + events.n_items)
        affordable -= affordable % _IALS_FACTOR_STEP
        factors = min(max(_MIN_IALS_FACTORS, affordable), self.algorithm.settings.factors)
        brief = {} if is_small(events) else _BRIEF_IALS | {"epochs": epochs_for(events, _SWEEPS)}
        return super().size_for(events, uses_candidates) | {"factors": factors} | brief

    def searches_settings(self, events: Interactions) -> bool:
        """The first guess of L2 will do where items have many rows, and History has their order."""
        matters = _is_sparse(events) or not events.has_order
        return is_small(events) or (matters and effort_for(events) == 1)

    def embedding_priority(self, data: TrainingData) -> int:
        return 3


class MFComponent(Component):
    """Left out of very large logs, unless it is named."""

    def is_default_for(self, events: Interactions, spec: ScoringSpec) -> bool:
        return effort_for(events) >= _MIN_EFFORT_FOR_MF and not spec.short_sessions

    def size_for(self, events: Interactions, uses_candidates: bool) -> dict[str, Any]:
        if is_small(events):
            return super().size_for(events, uses_candidates)
        return _BRIEF_MF | {"epochs": epochs_for(events, _BRIEF_MF["epochs"])}

    def embedding_priority(self, data: TrainingData) -> int:
        return 2


class HistoryComponent(Component):
    """Takes fewer examples from each history where even the fewest epochs are too much work."""

    follows_order = True

    def is_default_for(self, events: Interactions, spec: ScoringSpec) -> bool:
        return True

    def size_for(self, events: Interactions, uses_candidates: bool) -> dict[str, Any]:
        usual = self.algorithm.settings
        settings = {"epochs": usual.epochs} | _history_settings(events)
        affordable_epochs = settings["epochs"] * effort_for(events)
        if affordable_epochs < MIN_EPOCHS:
            per_user = examples_of(events.timeline, events.has_order, usual.examples).mean()
            settings["examples"] = max(1, math.ceil(per_user * affordable_epochs / MIN_EPOCHS))
        return settings | {"epochs": epochs_for(events, settings["epochs"])}

    def closing_epochs(self, validation: Validation | None) -> int:
        """It keeps nothing for each user, so a few more rows would hardly change it."""
        return int(bool(validation and validation.is_large))

    def embedding_priority(self, data: TrainingData) -> int:
        return 1


def _is_sparse(events: Interactions) -> bool:
    return len(events) < _MIN_ROWS_PER_ITEM * events.n_items


def _history_settings(events: Interactions) -> dict[str, Any]:
    """Return what suits History on this kind of log, before its size is taken into account."""
    if not events.has_order:
        return {}
    is_sparse = _is_sparse(events)
    if is_small(events):
        return {"shared": is_sparse}
    has_baskets = len(events) > _MAX_BASKET_SIZE * len(events.timeline.ties())
    if has_baskets:
        return _BRIEF_HISTORY | {"shared": is_sparse, "epochs": MIN_EPOCHS}
    if effort_for(events) < 1:
        return _BRIEF_HISTORY | {"shared": is_sparse}
    return _SPARSE_HISTORY if is_sparse else _THOROUGH_HISTORY
