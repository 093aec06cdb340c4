"""Scoring with embeddings, and picking the best items."""
