"""Checked access to a checkpoint's settings and tensors, under either format's names."""

from typing import Any

from edge.errors import ModelError
from edge.formats.checkpoint import Checkpoint, Tensor


class Source:
    """Each look-up takes the GGUF name first, then the transformers name."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.is_gguf = checkpoint.format == "gguf"
        self._unused = set(checkpoint.tensors)

    def error(self, cause: str) -> ModelError:
        return ModelError(f"{self.checkpoint.path}: {cause}")

    def _key(self, gguf: str, config: str) -> str:
        return f"{self.checkpoint.architecture}.{gguf}" if self.is_gguf else config

    def setting(self, gguf: str, config: str, default: Any = None) -> Any:
        """Dots in `config` lead into nested objects."""
        key = self._key(gguf, config)
        value: Any = self.checkpoint.metadata
        for part in [key] if self.is_gguf else key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        return default if value is None else value

    def count(self, gguf: str, config: str, default: int | None = None) -> int:
        value = self.setting(gguf, config, default)
        if type(value) is not int or not 0 < value < 2**31:
            raise self.error(f"{self._key(gguf, config)} must be a positive whole number, not {value!r}")
        return value

    def number(self, gguf: str, config: str, default: float | None = None) -> float:
        value = self.setting(gguf, config, default)
        if type(value) not in (int, float) or not 2**-40 <= value <= 2**40:
            raise self.error(f"{self._key(gguf, config)} must be a positive number, not {value!r}")
        return float(value)

    def has(self, gguf: str, config: str) -> bool:
        return (gguf if self.is_gguf else config) in self.checkpoint.tensors

    def tensor(self, gguf: str, config: str, *shape: int | None) -> Tensor:
        """A size of None matches any."""
        name = gguf if self.is_gguf else config
        tensor = self.checkpoint.tensors.get(name)
        if tensor is None:
            raise self.error(f"tensor {name} is missing")
        if len(shape) != len(tensor.shape) or any(
            want not in (None, size) or size == 0 for want, size in zip(shape, tensor.shape, strict=True)
        ):
            raise self.error(f"tensor {name} has shape {tensor.shape}, but the model's settings need {shape}")
        self._unused.discard(name)
        return tensor

    def finish(self, *harmless: str) -> None:
        """Refuse a checkpoint with weights that nothing reads: it would run, and answer wrongly."""
        unused = sorted(name for name in self._unused if not name.endswith(harmless))
        if unused:
            raise self.error(
                f"tensor {unused[0]} belongs to a variant of the architecture that Edge can't run"
            )
