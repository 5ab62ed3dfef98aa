"""The cache's folders of packed files and of prefix states. The daemon imports this, so it needs no NumPy."""

from pathlib import Path

from edge.util.paths import cache_dir


def packed_dir() -> Path:
    return cache_dir() / "packed"


def prefixes_dir() -> Path:
    return cache_dir() / "prefixes"
