"""A model's tensors as its files hold them, and an architecture's description of what to pack."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

DRAFT_HEAD = "draft."  # starts the names of the weights that only a model's own draft head reads


@dataclass(frozen=True)
class Tensor:
    name: str
    type: str  # GGUF's name for it: "F32", "BF16", "Q4_K", ...
    shape: tuple[int, ...]  # in NumPy's order: a matrix is (rows, columns)
    data: NDArray[np.uint8]  # flat, and mapped from the file


@dataclass(frozen=True)
class Checkpoint:
    format: Literal["gguf", "safetensors", "rwkv"]
    path: Path  # the (first) file, or the folder
    architecture: str  # general.architecture, or config.json's model_type
    metadata: dict[str, Any]  # GGUF's keys, or config.json
    tensors: dict[str, Tensor]


@dataclass(frozen=True)
class Weight:
    """One tensor to pack. A vector becomes plain float32; a matrix goes into a compute layout."""

    tensor: Tensor
    row_order: NDArray[np.int64] | None = None  # packed row i is the tensor's row row_order[i]
    sensitive: bool = False  # if Edge quantises the model, this weight gets more bits than the others
    unquantised: bool = False  # it keeps the type in which it is stored

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns as they are packed, before padding. A vector has one row."""
        *leading, columns = self.tensor.shape
        if self.row_order is None:
            return math.prod(leading), columns
        return (len(self.row_order), columns) if leading else (1, len(self.row_order))


@dataclass(frozen=True)
class Description:
    """An architecture's reading of a checkpoint: its hyperparameters, and the weights to pack."""

    architecture: str
    config: dict[str, Any]  # plain JSON values; always has "context" (as trained) and "vocabulary"
    weights: dict[str, Weight]  # by the architecture's own names, in the order in which a step reads them
