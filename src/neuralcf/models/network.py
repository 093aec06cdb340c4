"""What MF, GMF, MLP and NeuMF have in common: embeddings of ids, and fused engines for them."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from neuralcf.arrays import Floats, Weights
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.network.rows import network_rows, network_scorer
from neuralcf.engines.cpu.network.trainer import NetworkTrainer, workers_for
from neuralcf.engines.cpu.ranking.fold_in import FoldIn
from neuralcf.engines.fields import Field
from neuralcf.engines.network import Network
from neuralcf.engines.scorer import RowsOnDemand, Scorer
from neuralcf.engines.trainer import Trainer
from neuralcf.engines.triton.sizes import fits
from neuralcf.extras import import_extra
from neuralcf.memory_limit import require_memory
from neuralcf.models.sampled import BYTES_A_WEIGHT, SampledModel, fields_of
from neuralcf.training.cold_start import start_among_peers
from neuralcf.training.delta import Delta
from neuralcf.training.loop import Training
from neuralcf.training.run import Run

_MOST_USERS_AHEAD = 250_000  # With more, a user's row in the scorer is made when it is needed.


class NetworkModel(SampledModel):
    @property
    @abstractmethod
    def network(self) -> Network: ...

    def fits_engine(self, events: Interactions, run: Run) -> bool:
        if events.features or run.group.size > 1:
            return False
        recipe = self.but(optimizer="adam", learning_rate=1, batch_size=1).recipe
        return run.device is None or fits(self.network, recipe)

    def start(self, events: Interactions, run: Run) -> Training:
        sizes, shapes = (events.n_users, events.n_items), self.shapes(self.known_of(events))
        count = sum(map(math.prod, shapes.values()))
        require_memory(count * BYTES_A_WEIGHT, repr(self), "use fewer factors or narrower layers")
        random, recipe = self.generator(type(self).__name__), self.recipe
        trainer: Trainer
        if not self.fits_engine(events, run):
            import_extra("torch", "torch")
            from neuralcf.engines.torch.folded import Folded

            with self.seeded():
                fields = fields_of(events.features)
                model = Folded(self.network, sizes, fields, recipe.dropout, self.id_dropout)
            trainer = self.autograd(model, run)
        elif run.device:
            from neuralcf.engines.triton.trainer import FusedTrainer

            trainer = FusedTrainer(self.network, recipe, *sizes, run.device)
        else:
            lanes = workers_for(run.threads, recipe.batch_size, len(events.seen.indices), sizes[1])
            trainer = NetworkTrainer(self.network, recipe, *sizes, lanes, random)
        weights = self.network.initial_weights(*sizes, self.spread, random)
        tables = shapes.keys() - weights.keys()
        trainer.load(weights | {name: np.zeros(shapes[name], np.float32) for name in tables})
        return self.training(trainer, events, run, random)

    def shapes(self, known: TrainingData) -> dict[str, tuple[int, ...]]:
        shapes = self.network.shapes(known.n_users, known.n_items)
        for side, fields in fields_of(known.features).items():
            width = sum(self.network.widths("item" if side == "item" else "user").values())
            shapes |= {f"features.{side}.{n}": (one.size, width) for n, one in enumerate(fields)}
        return shapes

    def grown(self, weights: Weights, change: Delta) -> Weights:
        """New features shift an embedding, which is their sum with the id's own."""
        weights = super().grown(weights, change)
        for side in sorted({"user", "item"} - change.after.features.keys()):
            tables = (weights[name] for name in self.network.widths(side))
            start_among_peers(tables, side, change, self.generator(f"peers of {side}s"))
        for side in change.after.features.keys() - {"context"}:
            old, new = (
                _embedded(weights, side, known.features[side].fields)
                for known in (change.before, change.after)
            )
            new[: len(old)] -= old
            weights |= self.network.split(side, self.network.joined(side, weights) + new)
        return weights

    def make_scorer(self, weights: Weights, known: TrainingData) -> Scorer:
        network = self.network
        names = list(network.widths("user"))

        def rows_of(users: Weights) -> Floats:
            return network_rows(network, weights | users, "user")

        def shift_for(context: Sequence[Field]) -> Floats:
            """A user's row in the scorer is an affine function of the user's weights."""
            both = _embedded(weights, "context", context) * np.array([[0], [1]], np.float32)
            return np.asarray(np.diff(rows_of(network.split("user", both)), axis=0)[0])

        def some(users: Any) -> Weights:
            return {name: weights[name][users] for name in names}

        if known.n_users <= _MOST_USERS_AHEAD:
            scorer = network_scorer(network, weights)
        else:
            rows = RowsOnDemand(lambda users: rows_of(some(users)))
            scorer = network_scorer(network, weights | some(slice(1))).but(users=rows)
        scorer = scorer.but(fold_in=FoldIn(known.seen))
        return scorer.but(shift_for=shift_for) if "context" in known.features else scorer

    def has_telling_vectors(self, known: TrainingData) -> bool:
        """A tower's embeddings do not, but items without users have nothing else."""
        return self.network.plain_sum or "item" in known.features

    def vectors(self, weights: Weights, known: TrainingData, side: str) -> Floats:
        tables = (weights.get(f"{side}_{kind}") for kind in ("factors", "embeddings"))
        return np.hstack([table for table in tables if table is not None])


def _embedded(weights: Weights, side: str, fields: Sequence[Field]) -> Floats:
    tables = (weights[f"features.{side}.{number}"] for number in range(len(fields)))
    return np.asarray(sum(map(Field.embedded, fields, tables)))
