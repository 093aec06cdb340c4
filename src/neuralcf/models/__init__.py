"""A file a model: its settings, its named weight arrays and how it scores."""
