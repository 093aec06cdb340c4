"""The `neuralcf` command: thin shells over the public interface."""
