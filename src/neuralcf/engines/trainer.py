"""The interface through which the epoch loop reads, loads and checkpoints an engine's weights."""

from abc import ABC, abstractmethod

from neuralcf.arrays import Array, Weights
from neuralcf.errors import SettingError


class Trainer(ABC):
    """Holds a model's weights and optimiser state. Subclasses add an `epoch` method."""

    @abstractmethod
    def weights(self) -> Weights:
        """Return a copy of the current weights."""

    @abstractmethod
    def load(self, weights: Weights) -> None:
        """Overwrite the current weights with these."""

    @abstractmethod
    def state(self) -> list[Array]:
        """Return the arrays from which `restore` resumes training exactly."""

    def restore(self, arrays: list[Array]) -> None:
        """Resume from a saved `state`. This default suits a `state` that returns live arrays.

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
    """A trainer whose named weights are NumPy views of its own arrays."""

    @abstractmethod
    def views(self) -> Weights:
        """Return a writable view of each weight."""

    def weights(self) -> Weights:
        return {name: view.copy() for name, view in self.views().items()}

    def load(self, weights: Weights) -> None:
        for name, view in self.views().items():
            view[:] = weights[name]
