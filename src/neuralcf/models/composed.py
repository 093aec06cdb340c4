"""Models that are an encoder and an interaction function on the PyTorch engine."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from neuralcf.arrays import Floats, Weights
from neuralcf.data.features import Features
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import Log, TrainingData
from neuralcf.engines.cpu.ranking.fold_in import FoldIn
from neuralcf.engines.scorer import Scorer
from neuralcf.extras import import_extra
from neuralcf.memory_limit import require_memory
from neuralcf.models.accessors import settings_text
from neuralcf.models.sampled import BYTES_PER_WEIGHT, Sampled, SampledAlgorithm, fields_by_side
from neuralcf.training.algorithm import Shapes
from neuralcf.training.loop import Training
from neuralcf.training.run import Run

if TYPE_CHECKING:
    from neuralcf.engines.torch.composed import Composed


class ComposedAlgorithm(SampledAlgorithm[Sampled]):
    """Trains and scores a PyTorch module. Its model has the setting `factors`."""

    @property
    def factors(self) -> int:
        return int(self.settings.get_params()["factors"])

    @abstractmethod
    def compose(self, sizes: tuple[int, int], features: dict[str, Features]) -> "Composed":
        """Return a new module for so many users and items, with these features."""

    def encoder(self, sizes: tuple[int, int], features: dict[str, Features], width: int) -> Any:
        """Return the embeddings of ids and features, `width` wide."""
        from neuralcf.engines.torch.encoders import Encoder

        return Encoder(
            sizes,
            (width, width),
            self.settings.spread,
            fields_by_side(features),
            self.settings.id_dropout,
        )

    def module(self, of: Log, weights: Weights | None = None) -> "Composed":
        """Return the module for a log, with these weights or else with fresh ones."""
        import_extra("torch", "torch")
        count = (of.n_users + of.n_items + self.factors) * self.factors
        require_memory(count * BYTES_PER_WEIGHT, settings_text(self.settings), "use fewer factors")
        with self.seeded():
            module = self.compose((of.n_users, of.n_items), of.features)
        if weights:
            module.load(weights)
        return module

    def start(self, events: Interactions, run: Run) -> Training:
        trainer = self.autograd(self.module(events), run)
        return self.training(trainer, events, run, self.generator(self.name))

    def decayed(self, weights: Weights, data: TrainingData, kept: np.float32) -> Weights:
        names = {"encoder.user.weight", "encoder.item.weight"} & weights.keys()
        return {name: weights[name] * kept for name in names}

    def shapes(self, data: TrainingData) -> Shapes:
        state = self.module(data).state_dict().items()
        return {name: tuple(tensor.shape) or (1,) for name, tensor in state}

    def scorer(self, weights: Weights, data: TrainingData) -> Scorer:
        module = self.module(data, weights)
        from neuralcf.engines.torch.scorer import TorchScorer

        return TorchScorer(module).replace(fold_in=FoldIn(data.seen))

    def embeddings_show_similarity(self, data: TrainingData) -> bool:
        return "item" in data.features

    def embeddings(self, weights: Weights, data: TrainingData, side: str) -> Floats:
        """Return the sum of each user's or item's field embeddings."""
        users, items = self.module(data, weights).encode_all()
        return np.asarray((users if side == "user" else items).sum(1)[:, : self.factors].numpy())
