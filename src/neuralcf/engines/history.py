"""What the history network is, in terms that every engine understands."""

from dataclasses import dataclass

import numpy as np

from neuralcf.arrays import Weights

NORM_EPSILON = 1e-5
_SPREADS = {"input_embeddings": 0.15, "output_embeddings": 0.01}
_RESIDUAL_GAIN = 0.3


@dataclass(frozen=True)
class HistoryNetwork:
    """`engines.torch.history` spells it out."""

    factors: int
    ordered: bool

    @property
    def decays(self) -> tuple[float, ...]:
        """One running sum for each: from the last item or two, to the whole history."""
        return (0.3, 0.8, 0.95, 1.0) if self.ordered else (1.0,)

    @property
    def layer_shapes(self) -> dict[str, tuple[int, ...]]:
        width = self.factors
        return {
            "mix_weight": (len(self.decays) * width, width),
            "mix_bias": (width,),
            "up_weight": (width, 2 * width),
            "up_bias": (2 * width,),
            "down_weight": (2 * width, width),
            "down_bias": (width,),
        }

    def shapes(self, n_items: int) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(_SPREADS, (n_items, self.factors)) | self.layer_shapes

    def initial_weights(self, n_items: int, random: np.random.Generator) -> Weights:
        weights = {}
        for name, shape in self.shapes(n_items).items():
            gain = _RESIDUAL_GAIN if name == "down_weight" else name.endswith("_weight")
            spread = _SPREADS.get(name, gain / np.sqrt(shape[0]))
            weights[name] = random.standard_normal(shape, np.float32) * np.float32(spread)
        return weights
