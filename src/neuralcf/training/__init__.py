"""The one epoch loop: validation, stopping and progress."""
