"""Checked access to a checkpoint's settings and tensors, under either format's names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from edge.errors import ModelError, UnsupportedError
from edge.formats.checkpoint import Checkpoint, Tensor


class Source:
    """Each look-up takes the GGUF name first, then the transformers name."""

    def __init__(self, checkpoint: Checkpoint, defaults: Mapping[str, Any] | None = None) -> None:
        """`defaults` are transformers' values for what a config.json leaves out. A null stays null."""
        self.checkpoint = checkpoint
        self._settings = {**(defaults or {}), **checkpoint.metadata}
        self.is_gguf = checkpoint.format == "gguf"
        self._unused = set(checkpoint.tensors)

    def error(self, cause: str) -> ModelError:
        return ModelError(f"{self.checkpoint.path}: {cause}")

    def unsupported(self, what: str) -> UnsupportedError:
        return UnsupportedError(f"{self.checkpoint.path}: Edge's core can't run {what}")

    def key(self, gguf: str, config: str) -> str:
        return f"{self.checkpoint.architecture}.{gguf}" if self.is_gguf else config

    def setting(self, gguf: str, config: str, default: Any = None) -> Any:
        """Dots in `config` lead into nested objects."""
        key = self.key(gguf, config)
        value: Any = self._settings
        for part in [key] if self.is_gguf else key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        return default if value is None else value

    def count(self, gguf: str, config: str, default: int | None = None) -> int:
        value = self.setting(gguf, config, default)
        if type(value) is not int or not 0 < value < 2**31:
            raise self.error(f"{self.key(gguf, config)} must be a positive whole number, not {value!r}")
        return value

    def uniform(self, gguf: str, config: str, default: int | None = None) -> int:
        """A count that GGUF may give for each layer, with 0 where a layer has no use for it."""
        value = self.setting(gguf, config)
        if not isinstance(value, list) or not all(type(each) is int and each >= 0 for each in value):
            return self.count(gguf, config, default)
        counts: set[int] = set(value) - {0}
        if len(counts) != 1:
            raise self.unsupported(f"layers of different sizes ({self.key(gguf, config)})")
        return counts.pop()

    def number(self, gguf: str, config: str, default: float | None = None) -> float:
        return self.positive(self.key(gguf, config), self.setting(gguf, config, default))

    def optional(self, gguf: str, config: str) -> float | None:
        """A number for which 0 also means that there is none."""
        return self.number(gguf, config) if self.setting(gguf, config) else None

    def positive(self, name: str, value: Any) -> float:
        if type(value) not in (int, float) or not 2**-40 <= value <= 2**40:
            raise self.error(f"{name} must be a positive number, not {value!r}")
        return float(value)

    def flag(self, gguf: str, config: str, default: bool) -> bool:
        value = self.setting(gguf, config, default)
        if value not in (False, True):
            raise self.error(f"{self.key(gguf, config)} must be true or false, not {value!r}")
        return bool(value)

    def each(self, gguf: str, config: str, layers: int, kind: type) -> list[Any] | None:
        """A setting with one entry for each layer, if the file has it."""
        value = self.setting(gguf, config)
        if value is None:
            return None
        if not isinstance(value, list) or len(value) < layers or not all(isinstance(x, kind) for x in value):
            raise self.error(f"{self.key(gguf, config)} must have an entry for each of {layers} layers")
        return value[:layers]

    def first(self, *keys: str) -> str:
        """Of the names that a setting has had in config.json, the first that is set, or else the last."""
        return next((key for key in keys if self.setting("", key) is not None), keys[-1])

    def has(self, gguf: str, config: str) -> bool:
        return (gguf if self.is_gguf else config) in self.checkpoint.tensors

    def tensor(self, gguf: str, config: str, *shape: int | None) -> Tensor:
        """A size of None matches any."""
        name = gguf if self.is_gguf else config
        tensor = self.checkpoint.tensors.get(name)
        if tensor is None:
            raise self.error(f"tensor {name} is missing")
        if self.is_gguf and shape == (1, *tensor.shape):  # llama-quantize drops a leading dimension of one
            tensor = replace(tensor, shape=(1, *tensor.shape))
        if len(shape) != len(tensor.shape) or any(
            want not in (None, size) or size == 0 for want, size in zip(shape, tensor.shape, strict=True)
        ):
            raise self.error(f"tensor {name} has shape {tensor.shape}, but the model's settings need {shape}")
        self._unused.discard(name)
        return tensor

    def skip(self, *prefixes: str) -> None:
        """Tensors that are known not to take part in the forward pass."""
        self._unused = {name for name in self._unused if not name.startswith(prefixes)}

    def finish(self, *harmless: str) -> None:
        """Refuse a checkpoint with weights that nothing reads: it would run, and answer wrongly."""
        unused = sorted(name for name in self._unused if not name.endswith(harmless))
        if unused:
            raise self.unsupported(f"the variant of the architecture that has tensor {unused[0]}")


def language_model(checkpoint: Checkpoint, *towers: str) -> Checkpoint:
    """A multimodal checkpoint as if it had been saved without the modules named in `towers`."""
    text = checkpoint.metadata.get("text_config")
    if not isinstance(text, dict):
        return checkpoint
    tensors = {
        name.replace("language_model.", ""): tensor  # which is before "model." or after it
        for name, tensor in checkpoint.tensors.items()
        if name.removeprefix("model.").partition(".")[0] not in towers
    }
    return replace(checkpoint, metadata=checkpoint.metadata | text, tensors=tensors)
