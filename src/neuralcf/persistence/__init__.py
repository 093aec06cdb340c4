"""Model files: their container, their layout, and upgrades of older formats."""
