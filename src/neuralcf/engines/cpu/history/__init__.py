"""The history network."""
