"""Item-to-item models."""
