"""Fusion: its parts, its signals, the rows that it holds out and the training of its head."""

from neuralcf.models.fusion.model import Fusion

__all__ = ["Fusion"]
