"""Fusion's feature matrix and ranker."""
