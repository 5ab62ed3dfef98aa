"""Limits of the core that requests, the config and the engines all have to respect."""

MAX_BATCH = 512  # rows in one step
MAX_THREADS = 64
MAX_SEQUENCES = 16
MAX_GPU_CHUNK = 128
