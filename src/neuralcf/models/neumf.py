"""Neural matrix factorisation: GMF and MLP under one output layer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from neuralcf.arrays import Weights
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import FitResult
from neuralcf.engines.network import Network
from neuralcf.errors import SettingError
from neuralcf.models.base import Model
from neuralcf.models.gmf import GMF
from neuralcf.models.iterative import outcome
from neuralcf.models.mlp import MLP, TowerModel
from neuralcf.models.trimmed import trimmed
from neuralcf.training.loop import Training
from neuralcf.training.run import Run
from neuralcf.training.validation import Validation

_FINE_TUNING_RATE = 0.001  # The authors'.


class NeuMF(TowerModel):
    """Scores `h . [user * item ; tower([user' ; item'])]`.

    With `pretrain`, GMF and MLP are first trained with Adam. `optimizer`, which is then SGD unless
    given, and `learning_rate` apply to the fine-tuning.
    """

    factors: int = 8
    shared: bool = False
    pretrain: bool = False
    alpha: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shared and self.layers[0] != 2 * self.factors:
            raise SettingError(
                f"shared embeddings have one size: start layers with {2 * self.factors}, "
                "which is twice factors"
            )
        if self.shared and self.pretrain:
            raise SettingError("pre-training gives each branch its own embeddings: drop shared")

    @property
    def network(self) -> Network:
        return Network(self.factors, self.layers, self.activation, self.shared)

    def learn(self, events: Interactions, run: Run) -> FitResult:
        if not self.pretrain:
            return super().learn(events, run)
        validation = self.validation(events, run)
        loops = [
            part.but(**part.settle(events, validation, run)).train(
                events, validation, run.unwatched()
            )
            for part in self._parts()
        ]
        tuned = self._tune([loop.weights for loop in loops], events, validation, run)
        history = [record for loop in loops for record in loop.history] + tuned.history
        if validation:
            # SGD's small steps would learn little from the held-out rows, so the parts learn them.
            for loop in loops:
                loop.close(events, validation.is_large)
            again = self.but(epochs=tuned.chosen["best_epoch"])
            tuned = again._tune([loop.weights for loop in loops], events, None, run.unwatched())
        return replace(tuned, history=history)

    def learn_from(self, parts: list[Model], events: Interactions, run: Run) -> FitResult:
        parts = sorted(parts, key=lambda part: type(part).__name__)
        expected = [part.network for part in self.but(pretrain=True)._parts()]
        if [getattr(part, "network", None) for part in parts] != expected:
            raise SettingError(
                f"this NeuMF starts from a GMF with factors={self.factors} and an MLP with "
                f"layers={self.layers} and {self.activation}, not {' and '.join(map(repr, parts))}"
            )
        if events.features or any(part.known_.features for part in parts):
            raise SettingError("start_from takes no features: use pretrain=True")
        weights, validation = (
            [self._renumbered(p, events) for p in parts],
            self.validation(events, run),
        )
        tuned = self._tune(weights, events, validation, run)
        if validation is None:
            return tuned
        again = self.but(epochs=tuned.chosen["best_epoch"])
        return replace(again._tune(weights, events, None, run.unwatched()), history=tuned.history)

    def _parts(self) -> tuple[GMF, MLP]:
        settings: dict[str, Any] = self.get_params() | {"optimizer": None, "learning_rate": None}
        gmf, mlp = ({name: settings[name] for name in kind.setting_names()} for kind in (GMF, MLP))
        return GMF(**gmf), MLP(**mlp)

    def _tune(
        self,
        parts: Sequence[Weights],
        events: Interactions,
        validation: Validation | None,
        run: Run,
    ) -> FitResult:
        optimizer = self.optimizer or "sgd"
        rate = self.learning_rate or (_FINE_TUNING_RATE if optimizer == "sgd" else None)
        chosen = self.but(optimizer=optimizer, learning_rate=rate).settle(events, validation, run)
        model = self.but(**chosen)

        def start() -> Training:
            training = model.start(events, run)
            training.trainer.load(fuse(parts[0], parts[1], self.alpha))
            return training._replace(warm_up=0)

        loop = model.train(events, validation, run, start)
        return outcome(loop, chosen)

    def _renumbered(self, part: Model, events: Interactions) -> Weights:
        """A part's weights under these rows' codes. Ids that are new to it start at random."""
        weights, known = trimmed(part.weights_, part.known_)
        random = self.generator("new ids")
        users = known.user_ids.encode(events.user_ids.values)
        items = known.item_ids.encode(events.item_ids.values)
        if (users < 0).all() or (items < 0).all():
            raise SettingError(f"{part!r} was trained on other users or items than these rows have")
        for name, table in list(weights.items()):
            if (codes := {"user": users, "item": items}.get(name.split("_")[0])) is not None:
                weights[name] = rows = table[codes]
                rows[codes < 0] = random.normal(0, self.spread, rows[codes < 0].shape)
        return weights


def fuse(gmf: Weights, mlp: Weights, alpha: float) -> Weights:
    """NeuMF's weights that score `alpha * GMF + (1 - alpha) * MLP`."""
    output = np.concatenate([alpha * gmf["output_weight"], (1 - alpha) * mlp["output_weight"]])
    bias = alpha * gmf["output_bias"] + (1 - alpha) * mlp["output_bias"]
    tables = {
        name: np.hstack([gmf[name], mlp[name]]) for name in gmf if name.startswith("features.")
    }
    return gmf | mlp | tables | {"output_weight": output, "output_bias": bias}
