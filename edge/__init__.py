"""Language models on Cortex-A boards, with the same bits on every path."""

from importlib import import_module
from typing import TYPE_CHECKING

from edge.errors import (
    ConflictError,
    ContextError,
    EdgeError,
    ModelError,
    NotFoundError,
    RequestError,
    SettingsError,
    StorageError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from edge.api import Model
    from edge.client import Client
    from edge.engines.isa import isas
    from edge.generation.conversation import Conversation
    from edge.generation.reply import Logprob, Piece, Reply, Usage
    from edge.loading import load

__version__ = "0.1.0"
__all__ = [
    "Client",
    "ConflictError",
    "ContextError",
    "Conversation",
    "EdgeError",
    "Logprob",
    "Model",
    "ModelError",
    "NotFoundError",
    "Piece",
    "Reply",
    "RequestError",
    "SettingsError",
    "StorageError",
    "UnsupportedError",
    "Usage",
    "isas",
    "load",
]

# Imported on first use, so that a client or `edge --help` loads neither NumPy nor the core.
_HOMES = {
    "Client": "edge.client",
    "Conversation": "edge.generation.conversation",
    "Logprob": "edge.generation.reply",
    "Model": "edge.api",
    "Piece": "edge.generation.reply",
    "Reply": "edge.generation.reply",
    "Usage": "edge.generation.reply",
    "isas": "edge.engines.isa",
    "load": "edge.loading",
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for valid

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'edge' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
