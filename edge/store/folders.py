"""The cache's folder of packed files. The daemon imports this, so it needs no NumPy."""

from pathlib import Path

from edge.util.paths import cache_dir


def packed_dir() -> Path:
    return cache_dir() / "packed"
