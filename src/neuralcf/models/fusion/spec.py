"""What a trained Fusion's scores depend on, besides its weights and settings."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from neuralcf.checks import fraction, positive, real, several, whole
from neuralcf.errors import SettingError
from neuralcf.persistence.layout import require


@dataclass(frozen=True, kw_only=True)
class ScoringSpec:
    """The names of the features, and the constants that scoring and updates use.

    A fit starts from these defaults, and the model file stores every field. So changing a default,
    or adding a feature, does not alter a saved model. A new field needs a check in `_CHECKS`, and
    a value for older files in `persistence.migrations`.
    """

    score_features: tuple[str, ...] = ()
    """The components' scores, each named `PART.SCORE`."""
    pair_features: tuple[str, ...] = ()
    item_features: tuple[str, ...] = ()
    user_features: tuple[str, ...] = ()

    recent_decays: tuple[float, ...] = (0.5, 0.9)
    """A row's weight relative to the next one's: memories of about 2 rows and about 10."""
    min_recent_weight: float = 1e-3
    """Rows that have decayed below this are skipped, so a long history costs no more."""
    repeat_decay: float = 0.97
    """A memory of about 30 rows, since an item is taken again only after several baskets."""
    trend_spans: tuple[float, ...] = (0.03, 0.15)
    """Time scales of an item's trend. They are shares of the log's rows, which suit any clock."""
    count_prior: float = 5.0
    """Added to both counts of a ratio, so that an item with few rows looks average."""
    absence_offset: float = 0.01
    """Keeps the logarithm of a user's absence finite, and very short absences alike."""
    min_spread: float = 0.1
    """The least standard deviation to divide by, or a nearly constant feature would be noise."""
    nearby_window: int = 20
    """The rows in a window of the component `nearby`: about one long visit."""
    items_per_candidate: int = 20
    """With fewer items than this for each candidate, scoring them all is about as quick."""
    candidates_per_popular: int = 5
    """One popular item joins every so many candidates, for users with few neighbours."""
    candidate_decay: float = 0.9
    """Recent items lead the search for candidates."""
    candidate_min_weight: float = 0.1
    """Added to each decayed weight, so that old items give candidates too."""
    period_weight: float = 4.0
    """The `period` ranker's softmax is flatter than `next`'s, so the mixture weights it up."""

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The name of each of the rankers' inputs, in order."""
        return self.score_features + self.pair_features + self.item_features + self.user_features

    def to_json(self) -> dict[str, Any]:
        """Return the record as plain JSON values."""
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in asdict(self).items()
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Return the record that `to_json` gave. Raises ValueError unless it is whole and valid."""
        require(isinstance(stored, dict) and stored.keys() == _CHECKS.keys(), "the scoring record")
        try:
            return cls(**{name: check(name, stored[name]) for name, check in _CHECKS.items()})
        except SettingError as error:
            raise ValueError(str(error)) from None


def _names(field: str, names: Any) -> tuple[str, ...]:
    require(isinstance(names, list) and all(isinstance(name, str) for name in names), field)
    return tuple(names)


_decay = real("above 0, up to 1", lambda value: 0 < value <= 1)
_CHECKS: dict[str, Any] = {
    "score_features": _names,
    "pair_features": _names,
    "item_features": _names,
    "user_features": _names,
    "recent_decays": several(_decay),
    "min_recent_weight": fraction,
    "repeat_decay": _decay,
    "trend_spans": several(positive),
    "count_prior": positive,
    "absence_offset": positive,
    "min_spread": positive,
    "nearby_window": whole(2),
    "items_per_candidate": whole(1),
    "candidates_per_popular": whole(1),
    "candidate_decay": _decay,
    "candidate_min_weight": fraction,
    "period_weight": positive,
}
