"""Which items the ranker scores: all of them or, in a large catalogue, each user's candidates."""

from collections.abc import Iterable
from functools import partial

from neuralcf.arrays import Weights
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.neighbours.scoring import HistoryWeights, recency_weights
from neuralcf.engines.cpu.ranking.candidates import CandidateGenerator
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.models.fusion.components import Component
from neuralcf.models.fusion.spec import ScoringSpec
from neuralcf.persistence.archive import under
from neuralcf.timeline import Histories


def needs_candidates(count: int | None, n_items: int, spec: ScoringSpec) -> bool:
    """Whether scoring `count` candidates for each user saves time in a catalogue of this size."""
    return count is not None and n_items > spec.items_per_candidate * count


def candidate_source(
    components: Iterable[Component], count: int | None, n_items: int, spec: ScoringSpec
) -> Component | None:
    """Return the first component that gives candidates, or None if all items are to be scored."""
    if not needs_candidates(count, n_items, spec):
        return None
    return next((component for component in components if component.gives_candidates), None)


def candidate_generator(
    components: Iterable[Component],
    count: int | None,
    weights: Weights,
    data: TrainingData,
    spec: ScoringSpec,
) -> CandidateGenerator | None:
    """Return what picks `count` candidates for each user, or None if all items are to be scored."""
    source = candidate_source(components, count, data.n_items, spec)
    if source is None or count is None:
        return None
    return CandidateGenerator(
        history_weights=HistoryWeights.of(data.histories, partial(_recency_with_floor, spec)),
        similar=source.item_neighbours(under(source.name, weights)),
        seen=data.histories.seen,
        by_popularity=data.by_popularity,
        size=count,
        popular=count // spec.candidates_per_popular,
    )


def _recency_with_floor(spec: ScoringSpec, histories: Histories) -> Sparse:
    lists, recency = recency_weights(spec.candidate_decay, histories)
    return Sparse(lists, recency + spec.candidate_min_weight)
