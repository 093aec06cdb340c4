"""The contract suite, for testing a model of one's own. It needs pytest."""

from neuralcf.testing.contract import ModelContract

__all__ = ["ModelContract"]
