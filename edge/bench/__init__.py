"""Measures a model's speed, alone or beside llama-bench."""
