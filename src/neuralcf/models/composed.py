"""Models that are an encoder and an interaction function on the PyTorch engine."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from neuralcf.arrays import Floats, Weights
from neuralcf.data.features import Features
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.ranking.fold_in import FoldIn
from neuralcf.engines.scorer import Scorer
from neuralcf.extras import import_extra
from neuralcf.memory_limit import require_memory
from neuralcf.models.sampled import BYTES_A_WEIGHT, SampledModel, fields_of
from neuralcf.training.loop import Training
from neuralcf.training.run import Run

if TYPE_CHECKING:
    from neuralcf.engines.torch.composed import Composed


class ComposedModel(SampledModel):
    factors: int = 32

    @abstractmethod
    def compose(self, sizes: tuple[int, int], features: dict[str, Features]) -> "Composed": ...

    def encoder(self, sizes: tuple[int, int], features: dict[str, Features], width: int) -> Any:
        from neuralcf.engines.torch.encoders import Encoder

        return Encoder(sizes, (width, width), self.spread, fields_of(features), self.id_dropout)

    def module(self, of: Interactions | TrainingData, weights: Weights | None = None) -> "Composed":
        import_extra("torch", "torch")
        count = (of.n_users + of.n_items + self.factors) * self.factors
        require_memory(count * BYTES_A_WEIGHT, repr(self), "use fewer factors")
        with self.seeded():
            module = self.compose((of.n_users, of.n_items), of.features)
        if weights:
            module.load(weights)
        return module

    def start(self, events: Interactions, run: Run) -> Training:
        trainer = self.autograd(self.module(events), run)
        return self.training(trainer, events, run, self.generator(type(self).__name__))

    def shapes(self, known: TrainingData) -> dict[str, tuple[int, ...]]:
        state = self.module(known).state_dict().items()
        return {name: tuple(tensor.shape) or (1,) for name, tensor in state}

    def make_scorer(self, weights: Weights, known: TrainingData) -> Scorer:
        module = self.module(known, weights)
        from neuralcf.engines.torch.scorer import TorchScorer

        return TorchScorer(module).but(fold_in=FoldIn(known.seen))

    def has_telling_vectors(self, known: TrainingData) -> bool:
        return "item" in known.features

    def vectors(self, weights: Weights, known: TrainingData, side: str) -> Floats:
        """The sum of a side's fields."""
        users, items = self.module(known, weights).everyone()
        return np.asarray((users if side == "user" else items).sum(1)[:, : self.factors].numpy())
