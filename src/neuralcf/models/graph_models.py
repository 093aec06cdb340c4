"""The graph models' settings. `engines/torch/related` has their formulas."""

from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from neuralcf.arrays import Floats, Weights
from neuralcf.data.features import Features
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.ranking.embeddings import EmbeddingScorer
from neuralcf.engines.cpu.ranking.fold_in import FoldIn
from neuralcf.engines.network import Recipe
from neuralcf.engines.scorer import Scorer
from neuralcf.models.composed import ComposedModel
from neuralcf.training.delta import Delta
from neuralcf.training.loop import Epoch, Training
from neuralcf.training.run import Run

if TYPE_CHECKING:
    from neuralcf.engines.torch.composed import Composed
    from neuralcf.engines.torch.graph import GraphEncoder

_STEPS_AN_EPOCH, _SMALLEST_BATCH = 40, 256


class GraphModel(ComposedModel):
    """Scores a dot product of embeddings that were passed along the graph of who has what."""

    uses_features = trains_in_teams = False

    factors: int = 64
    loss: str = "bpr"
    negatives: int = 1
    depth: int = 3
    l2: float = 1e-4
    spread: float = 0.1
    epochs: int = 200
    patience: int | None = 5

    @abstractmethod
    def graph_encoder(self, sizes: tuple[int, int]) -> "GraphEncoder": ...

    def compose(self, sizes: tuple[int, int], features: dict[str, Features]) -> "Composed":
        from neuralcf.engines.torch.composed import Propagated
        from neuralcf.engines.torch.graph import Dot

        return Propagated(self.graph_encoder(sizes), Dot())

    @property
    def recipe(self) -> Recipe:
        """In the papers a triple's user pays once, though it is scored twice."""
        recipe = super().recipe
        return replace(recipe, user_l2=(self.l2 / 2,) * 2) if self.loss == "bpr" else recipe

    def usual_batch(self, rows: int) -> int:
        """Each step goes over the whole graph, however few its rows."""
        return 1 << max(_SMALLEST_BATCH, rows // _STEPS_AN_EPOCH).bit_length() - 1

    def start(self, events: Interactions, run: Run, follows_rows: bool = True) -> Training:
        module: Any = self.module(events)
        module.encoder.connect(events.seen)
        random = self.generator(type(self).__name__)
        training = self.training(self.autograd(module, run), events, run, random)

        def epoch_on(rows: Interactions) -> Epoch:
            if follows_rows:  # The validation rows must be no edges.
                module.encoder.connect(rows.seen)
            return training.epoch_on(rows)

        return training._replace(epoch_on=epoch_on, warm_up=0)

    def start_update(self, change: Delta, run: Run) -> Training:
        return self.start(change.events, run, follows_rows=False)

    def _width(self) -> int:
        return self.factors

    def shapes(self, known: TrainingData) -> dict[str, tuple[int, ...]]:
        """Spelled out, so that a file is checked without PyTorch."""
        shapes: dict[str, tuple[int, ...]] = {}
        for side, size in ("user", known.n_users), ("item", known.n_items):
            shapes[f"encoder.{side}.weight"] = size, self.factors
            shapes[f"{side}_factors"] = size, self._width()
        return shapes

    def make_scorer(self, weights: Weights, known: TrainingData) -> Scorer:
        scorer = EmbeddingScorer(weights["user_factors"], weights["item_factors"])
        return scorer.but(fold_in=FoldIn(known.seen))

    def has_telling_vectors(self, known: TrainingData) -> bool:
        return True

    def vectors(self, weights: Weights, known: TrainingData, side: str) -> Floats:
        return weights[f"{side}_factors"]


class LightGCN(GraphModel):
    """Embeddings averaged with their neighbours', `depth` times over, with no other weights."""

    def graph_encoder(self, sizes: tuple[int, int]) -> "GraphEncoder":
        from neuralcf.engines.torch.related import lightgcn

        return lightgcn.LightGCN(sizes, self.factors, self.spread, self.depth)


class NGCF(GraphModel):
    """Each of `depth` layers transforms a node's neighbours, and their products with the node.

    The paper trains it by BPR. The log loss with four negatives ranks clearly better.
    """

    loss: str = "log"
    negatives: int = 4
    l2: float = 0.003
    dropout: float = 0.0
    patience: int | None = 3

    def graph_encoder(self, sizes: tuple[int, int]) -> "GraphEncoder":
        from neuralcf.engines.torch.related import ngcf

        return ngcf.NGCF(sizes, self.factors, self.spread, self.depth, self.dropout)

    def _width(self) -> int:
        return self.factors * (self.depth + 1)

    def shapes(self, known: TrainingData) -> dict[str, tuple[int, ...]]:
        shapes = super().shapes(known)
        for layer in (
            f"encoder.{kind}.{n}" for kind in ("sums", "products") for n in range(self.depth)
        ):
            shapes |= {f"{layer}.weight": (self.factors,) * 2, f"{layer}.bias": (self.factors,)}
        return shapes
