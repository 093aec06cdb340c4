"""What the epoch loop needs of an engine."""

from abc import ABC, abstractmethod

from neuralcf.arrays import Array, Weights
from neuralcf.errors import SettingError


class Trainer(ABC):
    @abstractmethod
    def weights(self) -> Weights:
        """A copy of the weights as they are now."""

    @abstractmethod
    def load(self, weights: Weights) -> None: ...

    @abstractmethod
    def state(self) -> list[Array]:
        """The arrays that, restored, make training go on exactly as it would have."""

    def restore(self, arrays: list[Array]) -> None:
        """Take up a saved `state`. This serves a trainer whose state is its live arrays.

        Such arrays are padded to the width of the processor's vectors. Where two widths pad them
        differently their shapes differ, and the saved state is refused.
        """
        state = self.state()
        if [live.shape for live in state] != [saved.shape for saved in arrays]:
            raise SettingError(
                "the checkpoint was written on a processor with vectors of another width (one has "
                "AVX-512 and the other does not): resume on the kind of processor that began the "
                "training, or do not resume"
            )
        for live, saved in zip(state, arrays, strict=True):
            live[...] = saved


class ViewTrainer(Trainer):
    """A trainer that has a live view of each weight."""

    @abstractmethod
    def views(self) -> Weights: ...

    def weights(self) -> Weights:
        return {name: view.copy() for name, view in self.views().items()}

    def load(self, weights: Weights) -> None:
        for name, view in self.views().items():
            view[:] = weights[name]
