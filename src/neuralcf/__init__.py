"""Neural Collaborative Filtering: from a log of who touched what to recommendations."""
