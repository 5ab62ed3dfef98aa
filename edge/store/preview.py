"""Reads a hub model's headers without downloading its weights."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edge.errors import EdgeError
from edge.formats.checkpoint import Checkpoint
from edge.formats.source import source_at
from edge.models.tensors import vector
from edge.store.hub import HubModel
from edge.store.locate import ModelFiles


@contextmanager
def preview(model: HubModel) -> Iterator[ModelFiles]:
    """Temporary files that have the model's real headers and sizes, but zeros for weights."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        try:
            source = source_at(model.fetch_headers(folder / model.repo), model.choice.quant)
            fill_rope_tables(source.checkpoint)
            yield ModelFiles(source, model)
        except EdgeError as error:  # the temporary folder's name would mean nothing to the user
            raise type(error)(str(error).replace(f"{folder}/", "")) from error


def fill_rope_tables(checkpoint: Checkpoint) -> None:
    """GGUF keeps a rope's divisors among the weights, and zeros there would be refused."""
    for name, tensor in checkpoint.tensors.items():
        if name.startswith("rope_"):
            checkpoint.tensors[name] = vector(name, [1.0] * tensor.shape[-1])
