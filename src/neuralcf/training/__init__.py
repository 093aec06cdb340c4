"""Fitting and updating: the algorithm protocol, the epoch loop, validation and checkpoints."""
