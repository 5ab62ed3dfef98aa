"""The facts about a model that settings, profiles and reports need."""

from collections.abc import Mapping
from typing import Any, Protocol


class ModelInfo(Protocol):
    """What is known of a model, whichever engine runs it."""

    @property
    def name(self) -> str: ...

    @property
    def quant(self) -> str | None: ...

    @property
    def config(self) -> Mapping[str, Any]:
        """Has at least "context", the length that it was trained on, and "vocabulary"."""

    @property
    def weights_hash(self) -> str:
        """Measured profiles are filed under it. It differs between engines, so each has its own."""

    @property
    def source_bytes(self) -> int:
        """The size that its tensors would have in a GGUF file."""
