"""Chooses the layout in which each weight is packed."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from edge.errors import ModelError, SettingsError, UnsupportedError
from edge.formats import mixture
from edge.formats.blocks import BLOCK_TYPES, TYPES, stored_size
from edge.formats.checkpoint import Checkpoint, Description, Tensor, Weight
from edge.formats.floats import FLOAT_TYPES
from edge.formats.gguf import FILE_TYPES, OTHER_FILE_TYPES
from edge.formats.quantize import QUANTIZERS

# What float matrices can be converted to. Types with blocks of 256 are made only as parts of the mixture.
QUANTS = (*FLOAT_TYPES, *(type for type in QUANTIZERS if type not in mixture.FALLBACKS), mixture.NAME)
_MIXTURES = FILE_TYPES | OTHER_FILE_TYPES


@dataclass(frozen=True)
class Plan:
    quant: str | None  # None if the weights stay as they are stored
    label: str
    layouts: dict[str, str]  # by the weight's name
    source_bytes: int


def parse_quant(quant: str | None) -> str | None:
    """The name in capitals. A mixture such as Q5_K_M passes here, since it may be a file's own."""
    if quant is None:
        return None
    if not isinstance(quant, str) or quant.upper() not in (*TYPES, *_MIXTURES.values()):
        raise SettingsError(f"unknown quant {quant!r}; choose from {', '.join(QUANTS)}")
    return quant.upper()


def stored_type(checkpoint: Checkpoint, tensors: Iterable[Tensor]) -> str:
    """The name of a quantised file's mixture, or else the type that most of the matrices' values have."""
    values: Counter[str] = Counter()
    for tensor in tensors:
        if len(tensor.shape) > 1:
            values[tensor.type] += math.prod(tensor.shape)
    stored = max(values, key=values.__getitem__, default="F32")
    file_type = checkpoint.metadata.get("general.file_type")
    if values.keys() - FLOAT_TYPES.keys() and isinstance(file_type, int):
        return _MIXTURES.get(file_type, stored)
    return stored


def plan(checkpoint: Checkpoint, description: Description, quant: str | None) -> Plan:
    tensors = [weight.tensor for weight in description.weights.values()]
    for tensor in tensors:
        if not tensor.shape or 0 in tensor.shape:
            raise ModelError(
                f"{checkpoint.path}: Edge can't run tensor {tensor.name}, of shape {tensor.shape}"
            )
        if tensor.type not in (types := TYPES if len(tensor.shape) > 1 else FLOAT_TYPES):
            raise UnsupportedError(
                f"{checkpoint.path}: Edge can't run tensor {tensor.name}, of {tensor.type} {tensor.shape};"
                f" it runs {', '.join(types)}"
            )
    stored = stored_type(checkpoint, tensors)
    quantised = any(tensor.type in BLOCK_TYPES for tensor in tensors)

    if quant is None or (checkpoint.format != "safetensors" and quant == stored):
        quant = None
    elif quantised:
        raise SettingsError(
            f"{checkpoint.path} is already quantised to {stored} and can't become {quant};"
            " leave quant out, or start from an unquantised model"
        )
    elif quant not in QUANTS:
        raise SettingsError(
            f"Edge runs {quant} GGUF files but doesn't make them; choose a quant from {', '.join(QUANTS)}"
        )

    weights = description.weights
    wanted = _wanted(weights, quant)
    layouts = {name: _layout(weight, wanted[name]) for name, weight in weights.items()}
    size = sum(stored_size(layouts[name], weight.shape) for name, weight in weights.items())
    return Plan(quant, quant or stored, layouts, size)


def _wanted(weights: Mapping[str, Weight], quant: str | None) -> dict[str, str]:
    """The type that `quant` gives each weight, whatever its shape."""
    if quant == mixture.NAME:
        return mixture.mixture(weights)
    return {
        name: "Q8_0" if weight.sensitive and quant in BLOCK_TYPES else quant or weight.tensor.type
        for name, weight in weights.items()
    }


def _layout(weight: Weight, wanted: str) -> str:
    tensor = weight.tensor
    if len(tensor.shape) == 1:
        return "F32"
    if weight.unquantised:
        return tensor.type
    for type in (wanted, mixture.FALLBACKS.get(wanted, wanted)):
        if type in FLOAT_TYPES or tensor.shape[-1] % BLOCK_TYPES[type].columns == 0:
            return type
    return tensor.type
