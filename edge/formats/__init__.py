"""Reads model files, and packs their weights for the core."""
