"""Matrix factorisation by alternating least squares (Hu, Koren and Volinsky 2008)."""

import math
from collections.abc import Iterator
from functools import cache, partial
from itertools import repeat
from typing import Any

import numpy as np

from neuralcf.arrays import Floats, Weights, popularity
from neuralcf.checks import optional, positive
from neuralcf.data.interactions import Interactions
from neuralcf.data.training_data import TrainingData
from neuralcf.engines.cpu.als.fold_in import LeastSquaresFoldIn
from neuralcf.engines.cpu.als.trainer import ALSTrainer
from neuralcf.engines.cpu.ranking.embeddings import EmbeddingScorer
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.scorer import Scorer
from neuralcf.memory_limit import require_memory
from neuralcf.models.iterative import IterativeModel
from neuralcf.training.confidence import ConfidenceScale
from neuralcf.training.delta import Delta
from neuralcf.training.loop import Epoch, Training
from neuralcf.training.run import Run
from neuralcf.training.search import climb
from neuralcf.training.validation import Validation

_BYTES_A_WEIGHT = 16
_HIGHEST_GUESS, _TRIAL_SWEEPS = 0.03, 3
_EXPONENTS = (0.0, 0.3)


class IALS(IterativeModel):
    """Scores `user . item`, fitted to all pairs, with Rendle et al.'s (2021) L2 by frequency.

    `popularity_exponent` above 0 shares out the unobserved weight by popularity, as in eALS.
    Where it or `l2` is None, it is chosen on validation.
    """

    uses_weights = True

    factors: int = 128
    l2: float | None = None
    unobserved_weight: float | None = None
    popularity_exponent: float | None = 0.0
    epochs: int = 12
    patience: int | None = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        optional(positive)("l2", self.l2)

    def settle(
        self, events: Interactions, validation: Validation | None, run: Run
    ) -> dict[str, Any]:
        density = len(events.seen.indices) / (events.n_users * events.n_items)
        unobserved = self.unobserved_weight or float(f"{math.sqrt(density):.2g}")
        # The best L2 of a row with few pairs is near 4 on logs of many shapes.
        l2 = self.l2 or float(f"{min(4 / (unobserved * events.n_items), _HIGHEST_GUESS):.2g}")
        exponent = self.popularity_exponent or 0.0
        if validation:
            trial = self.but(unobserved_weight=unobserved, epochs=_TRIAL_SWEEPS)

            @cache
            def figure_at(exponent: float, l2: float) -> float:
                model = trial.but(popularity_exponent=exponent, l2=l2)
                weights = model.train(
                    validation.rest, None, Run(run.threads, device=run.device)
                ).weights
                figure = self.validate(weights, validation, run)
                run.say(f"IALS: l2 {l2:g}, popularity_exponent {exponent}  validation {figure:.4f}")
                return figure

            if self.popularity_exponent is None:
                exponent = max(_EXPONENTS, key=lambda exponent: figure_at(exponent, l2))
            l2 = self.l2 or climb(partial(figure_at, exponent), l2, 1.6)
        return {"l2": l2, "unobserved_weight": unobserved, "popularity_exponent": exponent}

    def start(self, events: Interactions, run: Run) -> Training:
        sizes = events.n_users, events.n_items
        require_memory(sum(sizes) * self.factors * _BYTES_A_WEIGHT, repr(self), "use fewer factors")
        l2 = self.l2
        assert l2 and self.unobserved_weight, "`settle` fills these in"
        if run.device is None:
            trainer = ALSTrainer(*sizes, self.factors, run.threads)
        else:
            from neuralcf.engines.triton.als import DeviceALSTrainer

            trainer = DeviceALSTrainer(*sizes, self.factors, run.device)
        random = self.generator("IALS")
        trainer.load({name: self._start(v.shape, random) for name, v in trainer.views().items()})
        scale = ConfidenceScale.of(events, run.group)

        def epoch_on(rows: Interactions) -> Epoch:
            unseen = self._unseen(popularity(rows.seen, rows.n_items))
            seen = Sparse(rows.seen, scale.confidences(rows.seen_weights))
            sides = trainer.sides(seen, unseen, l2)
            return partial(trainer.epoch, *sides)

        return Training(trainer, epoch_on, random)

    def _unseen(self, counts: Floats) -> Floats:
        """Each item's weight in the sum over all pairs."""
        shares = np.maximum(counts, 1) ** (self.popularity_exponent or 0)
        return np.asarray((self.unobserved_weight or 0) * shares / shares.mean(), np.float32)

    def lessons(self, change: Delta, random: np.random.Generator) -> Iterator[Interactions]:
        """A sweep has to see every row. One is enough for a small change."""
        return repeat(change.events, math.ceil(max(1, self.epochs) * change.share))

    def grown(self, weights: Weights, change: Delta) -> Weights:
        """New users get a random start, or their new items could never leave zero."""
        grown, old = super().grown(weights, change), len(weights["user_factors"])
        grown["user_factors"][old:] = self._start(
            grown["user_factors"][old:].shape, self.generator("new ids")
        )
        return grown

    def _start(self, shape: tuple[int, ...], random: np.random.Generator) -> Floats:
        return random.standard_normal(shape, np.float32) * np.float32(0.1 / np.sqrt(self.factors))

    def shapes(self, known: TrainingData) -> dict[str, tuple[int, ...]]:
        sizes = {"user_factors": known.n_users, "item_factors": known.n_items}
        return {name: (size, self.factors) for name, size in sizes.items()}

    def make_scorer(self, weights: Weights, known: TrainingData) -> Scorer:
        items = weights["item_factors"]
        fold_in = LeastSquaresFoldIn(items, lambda: self._unseen(known.popularity), self.l2 or 0)
        return EmbeddingScorer(weights["user_factors"], items).but(fold_in=fold_in)

    def has_telling_vectors(self, known: TrainingData) -> bool:
        return True

    def vectors(self, weights: Weights, known: TrainingData, side: str) -> Floats:
        return weights[f"{side}_factors"]
