"""What the epoch loop needs of an engine."""

from abc import ABC, abstractmethod

from neuralcf.arrays import Array, Weights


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
        """This serves a trainer whose state is its live arrays."""
        for live, saved in zip(self.state(), arrays, strict=True):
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
