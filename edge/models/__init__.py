"""One file per architecture. Each has `describe`, used when packing, and `build`, used at load."""

from types import ModuleType

from edge.errors import ModelError
from edge.formats.checkpoint import Checkpoint, Description
from edge.models import llama

# By GGUF's general.architecture and by config.json's model_type.
ARCHITECTURES: dict[str, ModuleType] = {"llama": llama}


def describe(checkpoint: Checkpoint) -> Description:
    module = ARCHITECTURES.get(checkpoint.architecture)
    if module is None:
        raise ModelError(
            f"{checkpoint.path}: unknown architecture {checkpoint.architecture!r}; "
            f"Edge runs: {', '.join(ARCHITECTURES)}"
        )
    description: Description = module.describe(checkpoint)
    return description
