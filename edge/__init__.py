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
from edge.util.version import __version__ as __version__

if TYPE_CHECKING:
    from edge.board.isa import isas
    from edge.client import Client
    from edge.protocol.conversation import Conversation
    from edge.protocol.reply import Focus, Logprob, Piece, Reply, Usage
    from edge.runtime.loading import load
    from edge.runtime.model import Model

__all__ = [
    "Client",
    "ConflictError",
    "ContextError",
    "Conversation",
    "EdgeError",
    "Focus",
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
    "Conversation": "edge.protocol.conversation",
    "Focus": "edge.protocol.reply",
    "Logprob": "edge.protocol.reply",
    "Model": "edge.runtime.model",
    "Piece": "edge.protocol.reply",
    "Reply": "edge.protocol.reply",
    "Usage": "edge.protocol.reply",
    "isas": "edge.board.isa",
    "load": "edge.runtime.loading",
}

if not TYPE_CHECKING:  # hidden from type checkers, which would otherwise accept any misspelt name

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'edge' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
