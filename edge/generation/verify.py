"""Finds damage in what generation stores, without loading a model."""

from pathlib import Path

from edge.generation.conversations.storage import Records
from edge.generation.prefix_cache import disk_cache
from edge.generation.speculation import reply_memory


def verify_stored(prefixes: Path) -> list[str]:
    """Read every conversation and saved prefix whole, and mend what can be.

    Returns a sentence for each fault. It is safe while other processes use them.
    """
    return Records().verify() + disk_cache.verify(prefixes) + reply_memory.verify(prefixes)
